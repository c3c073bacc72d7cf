"""Find the country's line that changes a shared value, by looking at the value after each line."""

import functools
import linecache
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, Self

import numpy as np

from lowtide.core.config.secrets import scrub
from lowtide.core.config.text import one_line
from lowtide.core.engines.adapter import System
from lowtide.core.engines.cells import Cell, TableCell, is_a_table
from lowtide.core.engines.edits import Edit, EditWatch
from lowtide.core.engines.patching import ABSENT
from lowtide.core.engines.showing import shown
from lowtide.core.plan.files import is_the_projects
from lowtide.core.protocol.messages import ChangeTraced, Job
from lowtide.core.worker.modules import CountryModules
from lowtide.core.worker.private_state import PrivateState

_MOST_KEYS_SHOWN = 3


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
            yield from ((edit, False) for edit in self._watch.take(self.system))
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
