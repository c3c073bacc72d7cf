"""A trial runs some cases again under other conditions. It gives no verdict, and has no journal."""

import functools
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from lowtide.core.plan.batch import CaseId
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.protocol.messages import Edit, Log, Message
from lowtide.core.results import events
from lowtide.core.run.queues import QueuedCase

Found = TypeVar("Found", bound=Message | events.Event)


@dataclass(frozen=True)
class Trial:
    cases: Sequence[QueuedCase]
    probe: str | None = None
    """The module that watches the cases in place of the run's own probes."""
    edits: Sequence[Edit] = ()
    """They hold during each case, and in a fork of the trial's own if there are forks. A trial's
    probe applies them itself."""
    options: Mapping[str, Any] = field(default_factory=dict)
    in_order: bool = False
    """Whether one fresh worker runs all the cases, in their order, and nothing else."""
    stops_at_first_failure: bool = False
    time_limit: float | None = None


class TrialProgress(events.Event):
    """This is only for the display, and is in no journal."""

    title: str
    done: int
    total: int


@dataclass
class Tried:
    """How one case of a trial ended, and what the probes said of it."""

    case: QueuedCase
    end: events.End
    _said: list[Message | bytes]

    @classmethod
    def of(cls, case: QueuedCase, end: events.End, said: Sequence[Message]) -> "Tried":
        # A trace of one case's calculations can take megabytes, and a review keeps hundreds.
        pack = functools.partial(zlib.compress, level=1)
        return cls(case, end, [pack(x.line.encode()) if isinstance(x, Log) else x for x in said])

    def all(self, kind: type[Found]) -> list[Found]:
        found = (
            events.decode(zlib.decompress(each)) if isinstance(each, bytes) else each
            for each in self._said
            if isinstance(each, bytes) == issubclass(kind, events.Event)
        )
        return [each for each in found if isinstance(each, kind)]

    def last(self, kind: type[Found]) -> Found | None:
        return next(reversed(self.all(kind)), None)


def own_case(entry: PlannedCase) -> QueuedCase:
    """Name a case of the side's own plan."""
    return QueuedCase(entry.id, entry.path, entry.key)


def case_from(file: Path, index: int, like: PlannedCase) -> QueuedCase:
    """Name a case of any file, to be run as if it stood where `like` does."""
    name = str(file.absolute())
    return QueuedCase(str(CaseId(name, index)), name, like.key, in_place_of=like.path)
