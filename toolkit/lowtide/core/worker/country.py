"""Load the country, and give its cases a baseline that is the engine's in all but its cost."""

import functools
import os
import sys
import traceback
import warnings
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import CacheSize
from lowtide.core.config.text import some_of
from lowtide.core.engines.adapter import Engine, System, Watcher
from lowtide.core.engines.edits import lists_in
from lowtide.core.engines.lazy.at_instant import stand_in_for_type
from lowtide.core.engines.lazy.copies import CheapCopies, UnrecognisedError
from lowtide.core.engines.patching import Patches, YieldingPatches
from lowtide.core.engines.reuse import ImportedSystem
from lowtide.core.engines.shortcuts import (
    FROM_THE_CACHE,
    IN_CASES,
    WHILE_LOADING,
    WHILE_LOADING_FROM_THE_CACHE,
    Shortcuts,
)
from lowtide.core.engines.shortcuts.store import Store
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Job, Log
from lowtide.core.worker.causes import describe_warning, unwrapped
from lowtide.core.worker.forking import OpenFiles
from lowtide.core.worker.modules import CountryModules
from lowtide.core.worker.release import Release


class Country:
    """The loaded country. Once it is settled, only a case's own system leads to `baseline`."""

    def __init__(self, engine: Engine, job: Job, store: Store | None = None) -> None:
        self.engine = engine
        self.open_files = OpenFiles()
        self._release: Release | None = None
        self._is_settled = self._is_finished = False
        self._batch = job.batch
        self._is_exact = job.setup.exact or not engine.has_lazy_copies
        self._may_cut_short = job.setup.takes_shortcuts
        self.store, self._has_a_cache = store or Store(job.load_cache), bool(job.load_cache)
        self._cached = Shortcuts(engine, FROM_THE_CACHE if job.load_cache else (), self.store)
        self._cached.apply(Patches())
        kinds = WHILE_LOADING_FROM_THE_CACHE if job.load_cache else WHILE_LOADING
        self._while_loading = Shortcuts(engine, kinds if self._may_cut_short else (), self.store)
        self.in_cases = Shortcuts(engine, ())
        self._imported: ImportedSystem | None = None
        self._shortcuts: Patches | None = None
        self.copies: CheapCopies | None = None
        self.why_exact: str | None = None
        self.why_built_twice: str | None = None
        self.warnings: Counter[str] = Counter()
        """The warnings that were raised while loading, which pytest never hears of."""
        self._layout = job.layout
        # A measurement of the engine's own way must not include what watching the modules costs.
        is_watched = not (job.setup.is_a_measurement and self._is_exact)
        self.modules = CountryModules(engine, job) if is_watched else None
        options = job.batch.options
        # Extensions and reforms given to the command are applied to the baseline in place.
        if engine.has_back_link and not (
            options.extensions or options.reforms or job.setup.is_unaided
        ):
            with self._loading():
                self._imported = ImportedSystem(engine, job.batch.country, self.modules)
        self.exposed: System | None = self._imported and self._imported.system
        """The system that the country's own module holds, if it builds one."""
        self.baseline: System = self.exposed
        if self.baseline is None or self._is_exact:
            self._build_own()
        self.as_loaded: System = self.baseline
        file = Path(sys.modules[job.batch.country].__file__ or "")
        if job.checkout and not file.resolve().is_relative_to(job.checkout.folder):
            raise InputError(f"the country was loaded from {file}, and not from the revision")
        if self.modules:
            self.modules.finish_importing()
            self.modules.on_import = self._hide_lazy_types

    @property
    def is_shared(self) -> bool:
        """Check whether the baseline's parameters come from the exposed system."""
        return self._imported is not None

    @property
    def tree(self) -> Any:
        """Return the baseline's parameters, to be read and never written.

        Walking it copies nothing.
        """
        return self.copies.template if self.copies else self.baseline.parameters

    @functools.cached_property
    def lists(self) -> list[tuple[str, list[Any]]]:
        """Return the parameters' values that are lists. Ask only once the country is settled."""
        return lists_in(self.tree)

    @property
    def has_shortcuts(self) -> bool:
        return bool(self.copies or self.in_cases.chosen)

    @property
    def has_shortcuts_on(self) -> bool:
        return self._shortcuts is not None

    def settle(self, *, python_comes_first: bool = False, is_touched: bool = False) -> None:
        """Take the shortcuts that are still safe, now that the conftests have loaded.

        A country that was settled early stays as it is, unless a conftest may have touched it.
        """
        if self._is_settled and (python_comes_first or is_touched):
            self._unsettle()
        if not self._is_settled:
            self._is_settled = True
            if self._imported and (python_comes_first or self.has_been_reached()):
                self._build_own()
            self._make_lazy()

    def finish(self) -> None:
        """Check the shortcuts against the engine as it now is, and start to watch every value."""
        if not self._is_finished:
            self._is_finished = True
            self.in_cases = Shortcuts(self.engine, IN_CASES if self._may_cut_short else ())
            if self.modules:
                self.modules.finish_loading()

    def new_release(self, size: CacheSize, watch: Watcher | None = None) -> Release:
        """Make the plugin that serves systems. It takes over any that an earlier one has built."""
        earlier, self._release = (
            self._release,
            Release(self.engine, size, watch, self.use_shortcuts),
        )
        if earlier:
            self._release.cache.take_over(earlier.cache)
        return self._release

    def settle_early(self) -> None:
        """Get ready before pytest has started, so that each later session need not."""
        self.settle()
        self.finish()
        # Finding them touches every value, and a fork would get its own copy of each page.
        self.lists  # noqa: B018
        self.new_release(0).prepare(self.baseline, self.exposed)
        # Conftests get an untouched engine.
        self.use_shortcuts(on=False)

    def _unsettle(self) -> None:
        if self._release:
            self._release.cache.clear()
        self.use_shortcuts(on=False)
        if self._imported:
            self.baseline = self.exposed
        elif self.copies:
            self.baseline.parameters = self.copies.template
        self.copies = self.why_exact = None
        vars(self).pop("lists", None)
        self.in_cases = Shortcuts(self.engine, ())
        self._is_settled = self._is_finished = False

    @property
    def notes_on_shortcuts(self) -> list[str]:
        return [*self._cached.notes, *self._while_loading.notes, *self.in_cases.notes]

    def has_been_reached(self) -> bool:
        """Check whether the system that the country built on import can no longer be shared."""
        if self._imported is None:
            return False
        self.why_built_twice = self._imported.why_not_shared()
        return self.why_built_twice is not None

    def start_again(self) -> None:
        self._build_own()
        self._make_lazy()

    def use_shortcuts(self, *, on: bool) -> None:
        """Turn the shortcuts on for YAML cases, or off so that Python tests see a plain engine.

        It stays as it is between cases, because each change to a class slows the interpreter.
        """
        if on and self.has_shortcuts and not self._shortcuts:
            self._shortcuts = self.in_cases.apply(self.copies.on() if self.copies else Patches())
            if self.modules:
                for module in self.modules.loaded():
                    self._hide_lazy_types(module)
            if self._imported:
                self._imported.set_apart(self._shortcuts)
        elif self._shortcuts and not on:
            self._shortcuts.undo()
            self._shortcuts = None

    def save_the_cache(self, channel: Channel) -> None:
        """Save what is new in the load cache, and say what it has served since the last time."""
        self.store.save()
        counts = self.store.take_counts()
        if self._has_a_cache and (counts.hits or counts.misses):
            channel.send(Log.of(counts))

    def check_variable_names(self) -> Iterator[str]:
        options = self._batch.options
        for flag, names in (("-o", options.only_variables), ("-i", options.ignore_variables)):
            unknown = [name for name in names or () if name not in self.baseline.variables]
            for name in filter(os.path.exists, unknown):
                raise InputError(f"{flag} took the path {name} for a variable: give paths first")
            if unknown:
                yield f"{flag} names {some_of(unknown)}, which is no variable of the baseline."

    def _hide_lazy_types(self, module: ModuleType) -> None:
        if self._shortcuts and "type" not in vars(module):
            vars(module)["type"] = stand_in_for_type
            # Weakly, because the module of an extension's variables goes when its system does.
            reference = weakref.ref(module)
            self._shortcuts.on_undo(lambda: getattr(reference(), "__dict__", {}).pop("type", None))

    def _make_lazy(self) -> None:
        if self._is_exact:
            return
        try:
            self.copies = CheapCopies(self.engine, self.baseline)
        except UnrecognisedError as reason:
            self.copies, self.why_exact = None, str(reason)
            if self._imported:
                self._build_own()
            return
        if self._imported:
            self.baseline = self._imported.baseline(self.copies)
        else:
            self.baseline.parameters = self.copies.copy()

    def _build_own(self) -> None:
        self._imported, options = None, self._batch.options
        with self._loading():
            self.baseline = self.engine.load_system(
                self._batch.country, list(options.extensions), list(options.reforms)
            )

    @contextmanager
    def _loading(self) -> Iterator[None]:
        shown = warnings.showwarning
        already = self.warnings.copy()

        def show(message: Any, category: Any, filename: str, lineno: int, *more: Any) -> None:
            text = describe_warning(message, category, filename, lineno, self._layout)
            # A second build repeats the warnings of the first.
            self.warnings[text] += text not in already
            shown(message, category, filename, lineno, *more)

        try:
            # `catch_warnings` would also undo the filters that the country sets as it loads.
            showing = Patches().set(warnings, "showwarning", show)
            with showing, self._while_loading.apply(YieldingPatches()):
                yield
        except (Exception, SystemExit) as raised:
            traceback.print_exception(raised)
            error = unwrapped(raised)
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            if isinstance(error, SyntaxError) and error.filename:
                place = f"{self._layout.name(Path(error.filename))}:{error.lineno}"
                reason = f"{type(error).__name__} at {place}: {error.msg}"
            raise InputError(f"cannot load the country {self._batch.country!r}: {reason}") from None
        finally:
            self.store.save()
