"""Cut the paths from a reported failure or warning back to the case's simulation."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from typing import Any

import pytest


class ReportedError(Exception):
    """Stands in for an exception whose report has been rendered."""


def let_go(failure: pytest.ExceptionInfo[BaseException]) -> None:
    """Empty the failure itself, so that it does not matter which plugins have kept it."""
    for error in _related(failure.value):
        traceback.clear_frames(error.__traceback__)
        for frame, _ in traceback.walk_tb(error.__traceback__):
            # Before Python 3.13 a frame keeps a snapshot of its locals, which reading refreshes.
            frame.f_locals  # noqa: B018
    # The exception can hold the simulation too: AttributeError.obj does.
    stand_in = ReportedError(failure.exconly())
    failure._excinfo = (ReportedError, stand_in, None)  # type: ignore[assignment]
    failure._traceback = None


def forget_last_exception() -> None:
    for name in ("last_type", "last_value", "last_traceback", "last_exc"):
        vars(sys).pop(name, None)


def reduce_to_text(record: warnings.WarningMessage) -> None:
    """pytest keeps every warning for the whole session, and with it the warning's arguments."""
    message: Any = record.message
    record.source = None
    held = [*getattr(message, "args", ()), *getattr(message, "__dict__", {}).values()]
    if not all(isinstance(part, str | int | float) for part in held):
        record.message = str(message)


def _related(error: BaseException) -> Iterator[BaseException]:
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        current = pending.pop()
        if current is not None and id(current) not in seen:
            seen.add(id(current))
            yield current
            pending += [current.__cause__, current.__context__]
            if isinstance(current, BaseExceptionGroup):
                pending += current.exceptions
