"""What the watch's own processes tell each other."""

from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.plan.files import Use
from lowtide.core.protocol.messages import Message
from lowtide.core.results.events import Event

PROBE = "lowtide.tools.watch.probe"

Input = tuple[Use, str]
ANY_FILE = (Use.READ, "*")
"""Is among the inputs once the project has started a subprocess, whose reads cannot be seen."""
Sighting = tuple[Input, str]
"""An input, and what a `glance` at it gave just before it was used."""


class Used(Message):
    """What loading or a run has taken from outside, or is about to write."""

    inputs: list[Sighting] = []
    written: list[str] = []


# Between the watch and a keeper.


class AtCheckpoint(Message):
    """The load has come to its first parameter file, and waits for `Resume`."""

    pid: int


class Resume(Message):
    """Go on loading: in a fork if this carries a socket for one, in place of any earlier fork."""


class Kept(Message):
    """The country is loaded."""

    pid: int
    can_fork: bool
    variables: list[str]
    """The environment variables that loading read, some of them as patterns."""
    used_the_working_folder: bool


class ReplaceCode(Message):
    sources: dict[str, tuple[bytes, bytes]]
    """The content of each edited file: as the keeper has it, and as it is now."""


class CodeReplaced(Message):
    why_not: str | None = None
    """Why the country must be loaded again instead."""


# Between the watch and the process that reruns its cases.


class Rerun(Message):
    batch: Batch
    setup: Setup
    skipped: list[str]
    first: list[str]


class Planned(Message):
    files: dict[str, str]
    """The path of each test file, by its name."""
    entries: list[str]
    """The cases that will run. A file of Python tests counts as one."""


class Seen(Event):
    """What the probe saw of one case, or outside any."""

    case: str
    functions: list[str]
    """The project's functions that it ran, as FILE:NAME."""
    inputs: list[Sighting]
    written: list[str]


class Outcome(Message):
    case: str
    entry: str
    """The YAML case's id again, or the file of a Python test."""
    path: str
    place: str
    name: str
    failure: list[str]
    """The lines that describe the failure. There are none if it passed or was skipped."""
    functions: list[str] = []

    @property
    def is_case(self) -> bool:
        return self.entry != self.path


class RerunEnded(Message):
    problems: list[str]
    culprits: list[str] = []
    """The cases that changed a shared value."""
    judges_all_together: bool = False
    """Whether a plugin or a limit on warnings can fail the tests only when they run as a whole."""
