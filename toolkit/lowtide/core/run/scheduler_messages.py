"""The scheduler's whole vocabulary: what it is told, and what it decides."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from lowtide.core.config.errors import Exit
from lowtide.core.results.events import Breach
from lowtide.core.run.queues import CaseQueue, QueuedCase


@dataclass(slots=True)
class Work:
    queues: Sequence[CaseQueue]
    uncollected: Collection[str] = ()
    """The files that must be collected before any of their cases is run."""
    one_session: bool = False
    parked: Collection[int] = ()
    """The workers that were left waiting by earlier work."""


@dataclass(slots=True)
class Tick:
    now: float


@dataclass(slots=True)
class MemoryReading:
    total: int
    sizes: Mapping[int, int]
    """What killing each worker would free."""
    breach: Breach | None = None


@dataclass(slots=True)
class CountryLoaded:
    worker: int
    can_fork: bool


@dataclass(slots=True)
class WorkerReady:
    """A worker is ready for its first case."""

    worker: int


@dataclass(slots=True)
class CasesFound:
    worker: int
    path: str
    added: Sequence[QueuedCase] = ()
    dropped: Collection[str] = ()


@dataclass(slots=True)
class CaseEnded:
    """A worker's task has its result."""

    worker: int
    jump: int = 0
    quits: bool = False
    has_failed: bool = False


@dataclass(slots=True)
class Heartbeat:
    worker: int


@dataclass(slots=True)
class SessionEnded:
    """A worker has ended its session, and is expected to exit."""

    worker: int


@dataclass(slots=True)
class WorkerDied:
    worker: int
    how: str


@dataclass(slots=True)
class ParentLost:
    pass


@dataclass(slots=True)
class Halt:
    pass


@dataclass(slots=True)
class CloseParent:
    """The parent process has no more to do."""

    worker: int


Update = (
    Work | Tick | MemoryReading | CountryLoaded | WorkerReady | CasesFound | CaseEnded | Heartbeat
    | SessionEnded | WorkerDied | ParentLost | Halt | CloseParent
)  # fmt: skip


@dataclass(slots=True)
class StartWorker:
    worker: int


@dataclass(slots=True)
class KeepAsParent:
    worker: int


@dataclass(slots=True)
class Park:
    """A worker that is no fork has nothing to do, and keeps its country for later work."""

    worker: int


@dataclass(slots=True)
class StartServing:
    worker: int


@dataclass(slots=True)
class AssignCase:
    worker: int
    task: QueuedCase
    queue: CaseQueue
    following: QueuedCase | None
    only_collect: bool = False
    """Collect the task's file, and run nothing yet."""


@dataclass(slots=True)
class StopWorker:
    worker: int
    is_retired: bool = False


@dataclass(slots=True)
class KillWorker:
    worker: int


@dataclass(slots=True)
class WorkerLost:
    """A worker went before it had ended its session."""

    worker: int


@dataclass(slots=True)
class AssignOutcome:
    """The worker's task will get no result, and this is its outcome."""

    worker: int
    outcome: str
    text: str
    peak_bytes: int = 0


@dataclass(slots=True)
class LimitExceeded:
    breach: Breach
    task: QueuedCase | None


@dataclass(slots=True)
class BudgetTooSmall:
    """Workers are being replaced almost as fast as they run cases."""

    growth: int


@dataclass(slots=True)
class ReportProblem:
    status: Exit
    text: str
    worker: int | None = None
    """The process whose log, or stack if it hangs, says more."""
    hangs: bool = False
    is_fatal: bool = False


Decision = (
    StartWorker | KeepAsParent | Park | StartServing | AssignCase | StopWorker | KillWorker
    | WorkerLost | AssignOutcome | LimitExceeded | BudgetTooSmall | ReportProblem
)  # fmt: skip
