"""Notice a formula that changes, in place, an array that another variable returned.

Both engines hand a formula the very array that they keep. So `total = person("tax", period)` and
then `total += 50` changes `tax` for the rest of the simulation.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


class InPlaceEdit(NamedTuple):
    formula: str
    """The variable whose formula made the edit."""
    period: Any
    victim: str
    victim_period: Any
    before: Any
    after: Any


@dataclass
class _Result:
    name: str
    period: Any
    simulation: Any
    array: Any
    saved: Any = None


@dataclass
class _Calculation:
    name: str
    period: Any
    simulation: Any
    received: dict[int, _Result] = field(default_factory=dict)
    spoiled_by: InPlaceEdit | None = None


class EditedResults:
    """Follows the calculations of one simulation, and of the branches that its formulas make."""

    def __init__(self) -> None:
        self.edits: list[InPlaceEdit] = []
        self.spoiled: dict[str, InPlaceEdit] = {}
        """The variables that were edited, or that have since read one which was."""
        self._open: list[_Calculation] = []

    def start(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        period = arguments[0] if arguments else named.get("period")
        self._open.append(_Calculation(name, period, simulation))

    def end(self, value: Any) -> None:
        ended = self._open.pop()
        for result in ended.received.values():
            self._check(result, ended)
        # A formula that is still running may have edited this array before asking for more.
        for running in reversed(self._open):
            if id(value) in running.received:
                self._check(running.received[id(value)], running)
        if ended.spoiled_by:
            self.spoiled.setdefault(ended.name, ended.spoiled_by)
        if self._open and isinstance(value, np.ndarray):
            caller = self._open[-1]
            caller.spoiled_by = caller.spoiled_by or self.spoiled.get(ended.name)
            result = _Result(ended.name, ended.period, ended.simulation, value, value.copy())
            caller.received[id(value)] = result

    def _check(self, result: _Result, reader: _Calculation) -> None:
        if result.array.tobytes() == result.saved.tobytes():
            return
        before, after = result.saved, result.array.copy()
        # The callers hold the same array, and must not be blamed for this edit too.
        for holder in (reader, *self._open):
            if id(result.array) in holder.received:
                holder.received[id(result.array)].saved = after
        if _is_kept_by_the_engine(result):
            edit = InPlaceEdit(
                reader.name, reader.period, result.name, result.period, before, after
            )
            self.edits.append(edit)
            self.spoiled.setdefault(result.name, edit)


def _is_kept_by_the_engine(result: _Result) -> bool:
    """Tell a stored array from a fresh one, such as a sum of months, which is safe to edit."""
    stored = result.simulation.get_holder(result.name)._memory_storage._arrays.values()
    return any(np.may_share_memory(result.array, each) for each in stored)
