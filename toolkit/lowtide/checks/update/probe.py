"""For each wrong output, find the shortest value that the engine's own comparison accepts."""

import datetime
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lowtide.checks.update.events import NewValue, WrongValue, WrongValues
from lowtide.core.config.quantities import counted
from lowtide.core.engines.calculations import place_of
from lowtide.core.engines.edited_results import EditedResults
from lowtide.core.engines.inputs import CaseInputs
from lowtide.core.engines.observer import Subscriber
from lowtide.core.engines.outputs import OutputCheck
from lowtide.core.engines.situations import plain_values
from lowtide.core.worker.probe import EachOutput, ProbeContext

# Enough to write out any float32 in full.
_MOST_DECIMALS = 54
_NO_VALUE = "the engine would not accept the calculated value either"


class LeftError(Exception):
    """A value must be left as it is. The message says why."""


class Update(EachOutput, Subscriber):
    _results: EditedResults | None = None

    def loaded(self, context: ProbeContext) -> None:
        super().loaded(context)
        context.observer.subscribe(self)

    def look_at(self, case: str, item: Any, checks: Iterator[OutputCheck]) -> list[OutputCheck]:
        inputs, made, wrong = CaseInputs(self.context.engine, item), [], []
        self._results = results = EditedResults()
        try:
            with inputs.watch():
                for check in checks:
                    made.append(check)
                    if check.error:
                        wrong.append(self._wrong_value(item, check, results))
        finally:
            self._results = None
        if wrong:
            self.context.log(WrongValues(case, wrong, [*inputs.unread(), *inputs.altered()]))
        return made

    def calculation_started(self, name: str, simulation: Any, arguments: Any, named: Any) -> None:
        if self._results:
            self._results.start(name, simulation, arguments, named)

    def calculation_ended(self, value: Any) -> None:
        if self._results:
            self._results.end(value)

    def _wrong_value(self, item: Any, check: OutputCheck, results: EditedResults) -> WrongValue:
        keys = list(map(str, check.keys))
        if edit := results.spoiled.get(check.variable):
            file, line = place_of(item.tax_benefit_system, edit.formula, str(edit.period))
            why = (
                f"its value depends on the order of calculation, because the formula of "
                f"{edit.formula} ({self.job.layout.name(Path(file))}:{line}) changes "
                f"{edit.victim} in place"
            )
            return WrongValue(keys, why_left=why)
        try:
            return WrongValue(keys, _new_values(check))
        except LeftError as reason:
            return WrongValue(keys, why_left=str(reason))


def _new_values(check: OutputCheck) -> list[NewValue | None]:
    actual = check.actual if np.ndim(check.actual) == 1 else np.reshape(check.actual, -1)
    is_list = isinstance(check.expected, list)
    written = check.expected if is_list else [check.expected]
    if len(written) not in (1, len(actual)) or any(isinstance(x, list | dict) for x in written):
        raise LeftError(
            f"it lists {counted(len(written), 'value')}, for {len(actual):,} calculated"
        )

    def accepts(values: Any) -> Callable[[Any], bool]:
        return lambda expected: not check.error_of(values, [expected] if is_list else expected)

    plain = actual.tolist() if actual.dtype.kind == "M" else plain_values(actual)
    if len(written) == 1 and (one := _passing(plain[0], written[0], accepts(actual))):
        return [one[0]]
    if is_list and len(written) < len(actual):
        raise LeftError(f"it lists 1 value, for {len(actual):,} that differ")
    new: list[NewValue | None] = []
    whole = []
    for position, value in enumerate(plain):
        old, passes = written[position % len(written)], accepts(actual[position : position + 1])
        # An expression is only worked out where it stands alone, and not as an item of a list.
        is_kept = passes(old) and (
            is_list or not isinstance(old, str) or not isinstance(value, int | float)
        )
        if (found := (None, old) if is_kept else _passing(value, old, passes)) is None:
            raise LeftError(_NO_VALUE)
        new.append(found[0])
        whole.append(found[1])
    if check.error_of(actual, whole):
        raise LeftError(_NO_VALUE)
    return new


def _passing(value: Any, old: Any, accepts: Callable[[Any], bool]) -> tuple[NewValue, Any] | None:
    """Return the first way of writing the value that passes, and what YAML reads it as."""
    return next((pair for pair in _ways_to_write(value, old) if accepts(pair[1])), None)


def _ways_to_write(value: Any, old: Any) -> Iterator[tuple[NewValue, Any]]:
    if isinstance(value, str):
        yield NewValue("text", value), value
    elif isinstance(value, datetime.date):
        yield NewValue("date", str(value)), str(value)
    elif not isinstance(value, int | float):
        return
    elif not np.isfinite(value):
        raise LeftError(f"the calculated value is {'NaN' if np.isnan(value) else 'infinite'}")
    elif isinstance(old, str) and old.isidentifier():
        raise LeftError(f"the engine compares the name {old} with the number {value}")
    elif value in (0, 1) and (type(old) is bool or (old is None and type(value) is bool)):
        yield NewValue("boolean", str(bool(value))), bool(value)
    elif isinstance(value, int):
        yield NewValue("number", str(int(value))), int(value)
    else:
        for decimals in range(_MOST_DECIMALS):
            rounded = round(value, decimals)
            # With a wide margin 0 would pass, and the case would then say nothing at all.
            if rounded or not value:
                yield NewValue("number", repr(value), decimals), rounded


create = Update
