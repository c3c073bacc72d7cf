"""Notice when a case changes a value that later cases share.

Edits to parameters and variables are seen as they happen. The places where a module usually keeps
state are compared after each case. All its other values are compared from time to time, and the
supervisor then looks for the case that changed one.

A change to private state fails nothing, as long as the case calculates the same when it runs again.
It is undone before a case of another reform key, since a memo may hold a parameter.
"""

import contextlib
import functools
import linecache
import sys
import time
import warnings
from collections.abc import Collection, Generator, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Self

import numpy as np
import pytest

from lowtide.core.config.secrets import scrub
from lowtide.core.config.text import one_line
from lowtide.core.engines import situations
from lowtide.core.engines.adapter import System
from lowtide.core.engines.cells import Cell, Change, TableCell, Way, is_a_table
from lowtide.core.engines.edits import Edit, EditWatch
from lowtide.core.engines.loaded import watchable_parts
from lowtide.core.engines.outputs import output_values
from lowtide.core.engines.patching import ABSENT
from lowtide.core.engines.shared_values import Scope
from lowtide.core.engines.showing import shown
from lowtide.core.plan.files import is_the_projects
from lowtide.core.protocol.messages import (
    MOST_CHANGED_SHARED,
    ChangedShared,
    ChangeTraced,
    Job,
    RunCase,
    SharedCompared,
    StillWorking,
)
from lowtide.core.worker.modules import CountryModules
from lowtide.core.worker.private_state import PrivateState
from lowtide.core.worker.probe import Probe, ProbeContext

# Comparing may take this share of a worker's time. The first few milliseconds are free, so that
# a small country has a comparison after each case.
_SHARE_OF_TIME = 0.01
_FREE_SECONDS = 0.02
_KEY_OF_PYTHON_TESTS = object()
_MOST_KEYS_SHOWN = 3


class SharedEdits(Probe):
    """What a reform does to its own system as that is built is no edit."""

    stays_in_every_trial = True

    def __init__(self, job: Job) -> None:
        self._job = job
        self._changed: list[str] = []
        """The names of what the running case has changed."""
        self._only_aliases = True
        self._changed_by_hooks: list[Change] = []
        self._is_ready = self._has_unchecked_cases = self._must_compare = False
        self._is_inside_a_python_file = False
        self._seconds_allowed, self._seconds_to_compare = _FREE_SECONDS, 0.0
        self._key: object = None
        self._to_undo: dict[tuple[int, str | None], Change] = {}
        """The first change to each piece of private state under this reform key."""
        self._tried: set[str] = set()
        """The private state for which a case has run again."""
        self._tracer: ChangeTracer | None = None

    def loaded(self, context: ProbeContext) -> None:
        assert context.country.modules
        self._context, self._modules = context, context.country.modules
        self._private = PrivateState(self._modules.values, self._modules.loaded)
        self._watch = EditWatch(context.engine, context.country.lists)
        self._seconds_to_compare = self._modules.seconds_to_look
        context.observer.subscribe(self._watch)
        context.session.config.pluginmanager.register(self)
        if context.release:
            context.release.listeners.append(self)

    def prepared(self) -> None:
        self._is_ready = True
        if self._context.release:
            for system in self._context.release.cache.systems():
                if copies := self._context.country.copies:
                    copies.trees.plain_tree = system.parameters
                for label, attributes in watchable_parts(system):
                    self._modules.values.watch("", label, attributes)
        # What building the system for plain cases has done is a part of loading.
        self._modules.compare(Scope.ALL_BUT_TABLES)

    @contextlib.contextmanager
    def collecting(self, name: str) -> Iterator[None]:
        if self._is_ready:
            self._change_key(_KEY_OF_PYTHON_TESTS)
        yield

    def case_starting(self, request: RunCase, item: pytest.Item) -> None:
        self._request = request
        if not self._context.engine.is_case(item):
            self._change_key(_KEY_OF_PYTHON_TESTS)
        else:
            # OpenFisca's own parameters of a case are no part of its reform key.
            own = situations.fields_of(item).get("parameters")
            self._change_key((request.key, repr([own, request.edits])))

    @contextlib.contextmanager
    def watching(self, case: str, item: pytest.Item) -> Iterator[None]:
        started = time.perf_counter()
        if names := self._request.options.get("traces"):
            self._tracer = ChangeTracer(names, self._job, self._modules, self._watch, self._private)
        with self._tracer or contextlib.nullcontext():
            yield
        self._seconds_allowed += (time.perf_counter() - started) * _SHARE_OF_TIME
        self._has_unchecked_cases = True

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        if self._tracer or not self._context.engine.is_case(item):
            return (yield)
        scope = Scope.ALL if self._request.options.get("compares_shared") else Scope.USUAL_STATE
        self._changed_by_hooks = self._modules.compare(scope)
        try:
            result = yield
        except BaseException:
            self._sort_out(self._modules.compare(scope))
            raise
        private = self._sort_out(self._modules.compare(scope))
        if untried := self._untried(private):
            self._run_again(item, untried, scope)
        return result

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, item: pytest.Item, nextitem: pytest.Item | None) -> None:
        # A fixture may patch a value for the tests of one file, and put it back after the last.
        if not self._context.engine.is_case(item):
            self._is_inside_a_python_file = nextitem is not None and nextitem.path == item.path
            self._must_compare = not self._is_inside_a_python_file

    def system_acquired(self, system: System, key: str) -> None:
        self._watch.begin(system)
        if self._tracer:
            self._tracer.system = system

    def system_released(self, system: System) -> None:
        names = [edit.name for edit in self._watch.end(system)]
        self._changed += names
        self._only_aliases &= self._watch.aliases.issuperset(names)
        if self._tracer:
            self._tracer.system = None

    def case_ended(self, request: RunCase) -> None:
        channel = self._context.runner.channel
        if self._tracer:
            for found in self._tracer.found.values():
                channel.send(found)
            self._tracer = None
        self._check_what_hooks_left()
        if names := list(dict.fromkeys(self._changed))[:MOST_CHANGED_SHARED]:
            channel.send(ChangedShared(names, self._only_aliases))
        self._changed, self._only_aliases = [], True
        is_affordable = self._seconds_allowed >= self._seconds_to_compare
        is_affordable &= not request.is_an_experiment
        is_due = request.options.get("compares_shared") or self._must_compare or is_affordable
        if is_due and not self._is_inside_a_python_file:
            self._compare(covers_running_case=True)

    def finish(self) -> None:
        if self._has_unchecked_cases and not self._request.is_an_experiment:
            self._compare()

    def _note(self, changes: list[Change]) -> None:
        self._changed += [each.name for each in changes]
        self._only_aliases &= not changes

    def _sort_out(self, changes: list[Change]) -> list[Change]:
        """Note the changes that fail the run, and return those to private state."""
        self._note([each for each in changes if not self._private.includes(each)])
        return self._remember_to_undo(changes)

    def _remember_to_undo(self, changes: list[Change]) -> list[Change]:
        private = list(filter(self._private.includes, changes))
        for each in private:
            self._to_undo.setdefault((id(each.cell), each.attribute), each)
        return private

    def _untried(self, private: list[Change]) -> list[Change]:
        """Return the changes for which the case has to run again."""
        return [x for x in private if x.holds_new_mutables or x.name not in self._tried]

    def _check_what_hooks_left(self) -> None:
        """Note what a conftest changed for this case, unless its teardown has put that back."""
        if changes := self._changed_by_hooks:
            for cell in {each.cell for each in changes}:
                self._modules.values.changes_in(cell)
            self._note([x for x in changes if not (x.is_undone or self._private.includes(x))])
            self._changed_by_hooks = []

    def _run_again(self, item: Any, private: list[Change], scope: Scope) -> None:
        """Calculate the case again on the state that it left, and then undo that second run."""
        context, engine, values = self._context, self._context.engine, self._modules.values
        context.runner.channel.send(StillWorking(0))
        with warnings.catch_warnings(record=True):
            first = output_values(engine, item, item.simulation)
            simulation = situations.build_like(engine, item, situations.input_of(item))
            is_the_same = output_values(engine, item, simulation) == first
        # Even a large table that the state has just gained must be compared now.
        changes = self._modules.compare(scope) + values.changes_below(x.cell for x in private)
        shared = [each for each in changes if not self._private.includes(each)]
        edits = [each for each in changes if each.way is Way.EDITED]
        self._note(shared or ([] if is_the_same else edits or private))
        self._undo(changes)
        self._tried.update(each.name for each in private)

    def _undo(self, changes: list[Change]) -> None:
        for each in reversed(changes):
            each.undo()
        for cell in {each.cell for each in changes}:
            self._modules.values.changes_in(cell)

    def _change_key(self, key: object) -> None:
        if key == self._key:
            return
        is_python = key is _KEY_OF_PYTHON_TESTS
        if self._has_unchecked_cases:
            # No change of a YAML case's must be blamed on a Python test.
            self._compare(Scope.ALL if is_python else Scope.ALL_BUT_TABLES)
        self._key, self._modules.is_in_a_python_test = key, is_python
        if self._to_undo:
            self._undo(list(self._to_undo.values()))
            self._to_undo.clear()
            if self._context.release:
                # Building a reform may have filled that state, and must then do so again.
                self._context.release.cache.reforms.shrink_to(0)

    def _compare(self, scope: Scope = Scope.ALL, *, covers_running_case: bool = False) -> None:
        started = time.perf_counter()
        changes = self._modules.compare(scope)
        changed = [each.name for each in changes if not self._private.includes(each)]
        untried = self._untried(self._remember_to_undo(changes))
        self._tried.update(each.name for each in untried)
        if scope is Scope.ALL:
            if copies := self._context.country.copies:
                changed += [f"the metadata of {name}" for name in copies.trees.metadata.edited()]
            self._seconds_to_compare = time.perf_counter() - started
            self._seconds_allowed -= self._seconds_to_compare
            self._has_unchecked_cases = self._must_compare = False
        message = SharedCompared(
            changed[:MOST_CHANGED_SHARED],
            [each.name for each in untried[:MOST_CHANGED_SHARED]],
            gained_mutables=any(each.holds_new_mutables for each in untried),
            covers_running_case=covers_running_case,
            is_whole=scope is Scope.ALL,
        )
        self._context.runner.channel.send(message)


class ChangeTracer:
    """Traces the project's lines while it is open, until it has seen each of `names` change."""

    def __init__(
        self,
        names: Collection[str],
        job: Job,
        modules: CountryModules,
        watch: EditWatch,
        private: PrivateState,
    ) -> None:
        self._names, self._layout = set(names), job.layout
        self._values, self._watch, self._private = modules.values, watch, private
        self._is_own = functools.cache(lambda file: is_the_projects(file, job.packages))
        self._line: tuple[str, int] | None = None
        """The project's line that is running."""
        self._tables: dict[Cell, Any] = {}
        """A copy of each table, since its cell has only a checksum."""
        self._find_cells()
        self.system: System | None = None
        self.found: dict[str, ChangeTraced] = {}

    def __enter__(self) -> Self:
        self._earlier_tracer = sys.gettrace()
        sys.settrace(self._trace)
        return self

    def __exit__(self, *_: object) -> None:
        sys.settrace(self._earlier_tracer)

    def _find_cells(self) -> None:
        self._cells = self._values.cells_on_the_way_to(self._names)
        for cell in self._cells:
            if type(cell) is TableCell and cell not in self._tables:
                self._tables[cell] = cell.owner.copy()

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        if not self._is_own(frame.f_code.co_filename) or self._names <= self.found.keys():
            return None
        for edit, is_private in self._edits(frame):
            if self._line and edit.name in self._names:
                self.found.setdefault(edit.name, self._described(edit, *self._line, is_private))
        running = frame.f_back if event == "return" else frame
        while running and not self._is_own(running.f_code.co_filename):
            running = running.f_back
        self._line = (running.f_code.co_filename, running.f_lineno) if running else None
        return self._trace

    def _edits(self, frame: FrameType) -> Iterator[tuple[Edit, bool]]:
        """Yield each edit since the last line, and whether it is to private state."""
        if self.system is not None:
            wanted = self._names - self.found.keys()
            yield from ((edit, False) for edit in self._watch.take(self.system, wanted))
        # A checksum is too slow for every line, so a table must be within the function's reach.
        cells = [x for x in self._cells if x not in self._tables or _can_reach(frame, x.owner)]
        differing = [cell for cell in cells if not cell.is_as_saved()]
        for change in (each for cell in differing for each in self._values.changes_in(cell)):
            before = self._tables.get(change.cell, change.before)
            yield Edit(change.name, before, change.now), self._private.includes(change)
        if differing:
            self._find_cells()

    def _described(self, edit: Edit, file: str, line: int, is_private: bool) -> ChangeTraced:
        before, after = _differing_parts(edit.before, edit.after)
        return ChangeTraced(
            edit.name,
            f"{self._layout.name(Path(file))}:{line}",
            linecache.getline(file, line).strip(),
            before,
            after,
            is_private,
        )


def _can_reach(frame: FrameType, value: object) -> bool:
    named = map(frame.f_globals.get, frame.f_code.co_names)
    return any(each is value for each in (*frame.f_locals.values(), *named))


def _differing_parts(before: Any, after: Any) -> tuple[str, str]:
    """Return both values as text. Of a mapping or a table, show only the first keys that differ."""
    if is_a_table(before) and is_a_table(after):
        before, after = ((x.stack() if x.ndim > 1 else x).to_dict() for x in (before, after))
    if not (isinstance(before, dict) and isinstance(after, dict)):
        return _text(before), _text(after)
    sides = [
        {key: _text(x.get(key, ABSENT)) for key in {**before, **after}} for x in (before, after)
    ]
    keys = [key for key in sides[0] if sides[0][key] != sides[1][key]][:_MOST_KEYS_SHOWN]
    old, new = ("; ".join(f"{key}: {side[key]}" for key in keys) for side in sides)
    return old, new


def _text(value: Any) -> str:
    if value is ABSENT:
        return "(none)"
    if isinstance(value, np.ndarray | np.generic | list | int | float | str):
        return shown(value)
    is_plain = value is None or isinstance(value, dict | set | tuple)
    return one_line(scrub(repr(value))) if is_plain else f"a {type(value).__name__}"


create = SharedEdits
