"""The country's own modules, as they are imported, and the values that they hold."""

import functools
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from lowtide.core.engines.adapter import VARIABLE_MODULE, Engine
from lowtide.core.engines.cells import Change, Way
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shared_values import Scope, SharedValues
from lowtide.core.plan.files import is_the_projects
from lowtide.core.protocol.messages import Job


class CountryModules:
    """Tracks the country's modules and their values. Make it before the country is imported."""

    def __init__(self, engine: Engine, job: Job) -> None:
        self._job = job
        self._packages = tuple(f"{home}/" for home in job.packages)
        self._is_own_file = functools.cache(self._judge_file)
        self.values = SharedValues(engine, self._is_own_file, self._is_own_class)
        self.is_loading = self._is_importing_the_country = True
        self.is_in_a_python_test = False
        self.seconds_to_look = 0.0
        """How long one look at all the values takes."""
        self.on_import: Callable[[ModuleType], None] = lambda module: None
        self._variable_modules: set[str] = set()
        """The files of variables that reforms and extensions have loaded."""
        self._seen_early: list[Change] = []
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            with self._importing(module):
                execute(loader, module)

        # A warning or a traceback then passes over this frame, as it does the import system's.
        code = exec_module.__code__.replace(co_filename="<lowtide importlib._bootstrap>")
        exec_module.__code__ = code
        Patches().set(SourceFileLoader, "exec_module", exec_module)

    def loaded(self) -> list[ModuleType]:
        """Return the country's modules that are imported, or are being imported."""
        return [module for module in list(sys.modules.values()) if self._is_own_module(module)]

    def finish_importing(self) -> None:
        """Count any later module outside the packages as belonging to pytest or to the tests."""
        self.loaded()
        self._is_importing_the_country = False

    def before_building(self) -> None:
        """Note the values as they are now. The package itself is usually still being imported."""
        for module in self.loaded():
            if not VARIABLE_MODULE.match(module.__name__):
                self._watch(module)
        self.values.compare()

    def changed_by_building(self) -> list[str]:
        """Return what building a system has changed. A second build would find it different."""
        return [x.name for x in self.values.compare() if x.way is not Way.FILLED]

    def finish_loading(self) -> None:
        """Start to watch the variables' files too. Each system runs those afresh."""
        for module in self.loaded():
            self._watch(module)
        started = time.process_time()
        self.values.compare()
        self.seconds_to_look = time.process_time() - started
        self.values.foreign = None
        self.is_loading = False

    def compare(self, scope: Scope) -> list[Change]:
        """Return the changes since the last call."""
        for name in self._variable_modules.difference(sys.modules):
            # Its system has been evicted.
            self._variable_modules.remove(name)
            self.values.drop(name)
        early, self._seen_early = self._seen_early, []
        return [*early, *self.values.compare(scope)]

    @contextmanager
    def _importing(self, module: ModuleType) -> Iterator[None]:
        if not self._is_own_module(module):
            yield
            return
        is_of_variables = VARIABLE_MODULE.match(module.__name__)
        is_late = not (self.is_loading or is_of_variables)
        if is_late:
            self._seen_early += self.values.compare(Scope.MAPPINGS_TOO)
        yield
        if is_late:
            # What a module adds to a registry must stay there, because it is imported only once.
            found = self.values.compare(Scope.MAPPINGS_TOO)
            self._seen_early += [each for each in found if each.way is Way.EDITED]
        # A system that a Python test builds is that test's own.
        if not (is_of_variables and (self.is_loading or self.is_in_a_python_test)):
            self._watch(module)
        self.on_import(module)

    def _watch(self, module: ModuleType) -> None:
        name = module.__name__
        if VARIABLE_MODULE.match(name):
            if not self.is_loading:
                self._variable_modules.add(name)
            label = self._job.layout.name(Path(module.__file__ or "")).removesuffix(".py")
            self.values.watch_module(name, label.replace("/", "."), module)
        else:
            self.values.watch_module("", name, module)

    def _is_own_module(self, module: object) -> bool:
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        return isinstance(file, str) and self._is_own_file(file)

    def _is_own_class(self, kind: type) -> bool:
        return self._is_own_module(sys.modules.get(kind.__module__))

    def _judge_file(self, file: str) -> bool:
        """Leave out the tests' own helpers and the plugins, which may keep what they like."""
        home = next((home for home in self._packages if f"{file}/".startswith(home)), None)
        name = file.rpartition("/")[2]
        if name == "conftest.py" or name.startswith("test_") or name.endswith("_test.py"):
            return False
        if home:
            return "/tests/" not in file[len(home) - 1 :]
        return self._is_importing_the_country and is_the_projects(file, ())
