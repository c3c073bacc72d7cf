"""What the watch and the process that reruns its cases tell each other."""

from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.protocol.messages import Message

PROBE = "lowtide.tools.watch.probe"
TOPIC = "formulas"


class Rerun(Message):
    batch: Batch
    setup: Setup
    skipped: list[str]
    """The cases whose outcomes still hold."""
    first: list[str]


class Planned(Message):
    files: dict[str, str]
    """The path of each test file, by its name."""
    cases: int


class Outcome(Message):
    case: str
    path: str
    place: str
    name: str
    is_case: bool
    """Whether it is a YAML case, and not a Python test."""
    failure: list[str]
    """The lines that describe the failure. There are none if it passed or was skipped."""


class RerunEnded(Message):
    problems: list[str]
    formulas: dict[str, list[str]] = {}
    """For each case, the formulas that it ran, as FILE:NAME."""
