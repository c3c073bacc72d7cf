"""The country's own modules, as they are imported, and the values that they hold."""

import functools
import sys
import time
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from lowtide.core.engines.adapter import VARIABLE_MODULE, Engine
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.shared_values import Differences, SharedValues
from lowtide.core.protocol.messages import Job
from lowtide.core.worker.causes import is_the_projects


class CountryModules:
    """Tracks the country's modules and their values. Make it before the country is imported.

    Each module is first looked at when its import ends. A container that is empty at that moment
    is known to be a cache, even if loading goes on to fill it.
    """

    def __init__(self, engine: Engine, job: Job) -> None:
        self._job = job
        self._packages = tuple(f"{home}/" for home in job.packages)
        self._engine_folder = f"{engine.folder}/"
        # policyengine-core's own example country lies inside it.
        self._country_folder = f"{engine.folder.parent}/{job.batch.country.replace('.', '/')}/"
        self._is_own_file = functools.cache(self._judge_file)
        self.values = SharedValues(engine, self._is_own_file, self._is_own_class)
        self.is_loading = self._is_importing_the_country = True
        self.is_in_a_python_test = False
        self.seconds_to_look = 0.0
        """How long one look at all the values takes."""
        self.on_import: Callable[[ModuleType], None] = lambda module: None
        self._variable_modules: set[str] = set()
        execute = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            execute(loader, module)
            self._imported(module)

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
        self.values.start_afresh()

    def changed_by_building(self) -> list[str]:
        """Return what building a system has changed. A second build would find it different."""
        found = self.values.compare()
        return [*found.changed, *found.filled, *found.grown]

    def finish_loading(self) -> None:
        """Start to watch the variables' files too. Each system runs those afresh."""
        for module in self.loaded():
            self._watch(module)
        started = time.process_time()
        self.values.start_afresh()
        self.seconds_to_look = time.process_time() - started
        self.values.foreign.clear()
        self.is_loading = False

    def compare(self) -> Differences:
        for name in self._variable_modules.difference(sys.modules):
            # Its system has been evicted.
            self._variable_modules.remove(name)
            self.values.drop(name)
        return self.values.compare()

    def _imported(self, module: ModuleType) -> None:
        if not self._is_own_module(module):
            return
        is_of_variables = VARIABLE_MODULE.match(module.__name__)
        # A system that a Python test builds is that test's own.
        if not (is_of_variables and (self.is_loading or self.is_in_a_python_test)):
            self._watch(module)
        self.on_import(module)

    def _watch(self, module: ModuleType) -> None:
        name = module.__name__
        if VARIABLE_MODULE.match(name):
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
        if file.startswith(self._engine_folder) and not file.startswith(self._country_folder):
            return False
        home = next((home for home in self._packages if f"{file}/".startswith(home)), None)
        name = file.rpartition("/")[2]
        if name == "conftest.py" or name.startswith("test_") or name.endswith("_test.py"):
            return False
        if home:
            return "/tests/" not in file[len(home) - 1 :]
        return self._is_importing_the_country and is_the_projects(Path(file), self._job)
