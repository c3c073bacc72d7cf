"""The scheduler's whole vocabulary: what it is told, and what it decides."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from lowtide.config.errors import Exit
from lowtide.results.events import Breach
from lowtide.run.lanes import Lane, Task


@dataclass(slots=True)
class Work:
    lanes: Sequence[Lane]
    unopened: Collection[str] = ()
    """The files that must be collected before any of their cases is run."""
    one_session: bool = False


@dataclass(slots=True)
class Tick:
    now: float


@dataclass(slots=True)
class Reading:
    total: int
    sizes: Mapping[int, int]
    """What killing each worker would free."""
    breach: Breach | None = None


@dataclass(slots=True)
class Loaded:
    worker: int
    can_fork: bool


@dataclass(slots=True)
class Free:
    """A worker is ready for its first case."""

    worker: int


@dataclass(slots=True)
class Opened:
    worker: int
    path: str
    added: Sequence[Task] = ()
    dropped: Collection[str] = ()


@dataclass(slots=True)
class Answered:
    """A worker's task has its result."""

    worker: int
    jump: int = 0
    quits: bool = False


@dataclass(slots=True)
class Breathing:
    worker: int


@dataclass(slots=True)
class SignedOff:
    """A worker has ended its session, and its death is no news."""

    worker: int


@dataclass(slots=True)
class Died:
    worker: int
    how: str


@dataclass(slots=True)
class ParentLost:
    pass


@dataclass(slots=True)
class Halt:
    pass


@dataclass(slots=True)
class Close:
    """The warm parent has no more to do."""

    worker: int


News = (
    Work | Tick | Reading | Loaded | Free | Opened | Answered | Breathing | SignedOff | Died
    | ParentLost | Halt | Close
)  # fmt: skip


@dataclass(slots=True)
class Start:
    worker: int


@dataclass(slots=True)
class KeepWarm:
    worker: int


@dataclass(slots=True)
class Serve:
    worker: int


@dataclass(slots=True)
class Assign:
    worker: int
    task: Task
    lane: Lane
    following: Task | None
    only_open: bool = False
    """Collect the task's file, and run nothing yet."""


@dataclass(slots=True)
class Dismiss:
    worker: int
    is_retired: bool = False


@dataclass(slots=True)
class Kill:
    worker: int


@dataclass(slots=True)
class Lost:
    """A worker went before it had ended its session."""

    worker: int


@dataclass(slots=True)
class Settle:
    """The worker's task will get no result, and this is its outcome."""

    worker: int
    outcome: str
    text: str
    peak_bytes: int = 0


@dataclass(slots=True)
class Crossed:
    breach: Breach
    task: Task | None


@dataclass(slots=True)
class Cramped:
    """Workers are being replaced almost as fast as they run cases."""

    growth: int


@dataclass(slots=True)
class Fault:
    status: Exit
    text: str
    worker: int | None = None
    """The process whose log, or stack if it hangs, says more."""
    hangs: bool = False
    is_fatal: bool = False


Decision = (
    Start | KeepWarm | Serve | Assign | Dismiss | Kill | Lost | Settle | Crossed | Cramped | Fault
)
