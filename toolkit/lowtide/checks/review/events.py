"""What `review` hears from its probe, and what it writes to the journal."""

from msgspec import Struct

from lowtide.core.protocol.messages import Message
from lowtide.core.report.document import Row
from lowtide.core.results.calculations import OutputValues
from lowtide.core.results.events import Event, Finding
from lowtide.core.results.model import CasePlace

PROBE = "lowtide.checks.review.probe"
TOPIC = "values"


class Gave(Message):
    """The values of one case. Only those that moved reach the journal."""

    case: str
    values: OutputValues


class ValueChange(Struct, frozen=True):
    """A dated value that was added, edited or removed, with what applies then on each side."""

    parameter: str
    date: str
    old: str | None
    new: str | None
    line: int


class ParameterFile(Struct):
    path: str
    name: str
    """The start that the names of its parameters share."""
    values: list[ValueChange]
    uprates: list[str] = []
    """The parameters whose values changed because they are uprated by one in this file."""

    @property
    def is_new(self) -> bool:
        return all(value.old is None for value in self.values)


class CodeChange(Struct, frozen=True):
    what: str
    """One of "variable", "formula", "function", "constant" and "file"."""
    name: str
    """The name of what changed. A constant is named after the function that uses it."""
    how: str
    """One of "added", "removed" and "edited"."""
    path: str = ""
    line: int = 0


class ModelChanges(Struct):
    files: list[ParameterFile] = []
    derived: list[str] = []
    """Parameters with other values once loaded, that no edited value or index accounts for."""
    code: list[CodeChange] = []

    def paths(self) -> set[str]:
        """Return the files that hold these changes."""
        return {*(file.path for file in self.files), *(change.path for change in self.code)}


class Movement(Struct):
    case: CasePlace
    variable: str
    output: str
    """The output's title, such as `tax@2024 for ann`."""
    old: str
    new: str
    causes: list[str]
    """The changes that made it move. The list is empty if the case was not traced."""
    is_unnoticed: bool
    """Whether the case passes on both sides with the same expected value."""


class Breakage(Struct):
    case: CasePlace
    is_new_case: bool
    failure: list[str]
    causes: list[str]
    rows: list[Row]
    """The paths from its outputs to the causes, as `explain --against` shows them."""


class Reviewed(Event):
    """The review of one batch, or of one shard of it."""

    revision: str
    commit: str
    model: ModelChanges
    broken: list[Breakage] = []
    newly_passing: list[CasePlace] = []
    still_failing: list[CasePlace] = []
    movements: list[Movement] = []
    compared: int = 0
    """The cases that ran on both sides."""
    unaffected: int = 0
    """The cases that the change cannot affect, and so did not run on the old side."""
    why_every_case: str | None = None
    """Why the old side could skip no case, if it could not."""
    uncompared: int = 0
    """The cases that are new, have other inputs, or gave no values on one side."""
    unchecked: list[Finding] = []
    """The changes that no case of this run exercises. Another shard or batch may."""
    weakened: list[Finding] = []
    notes: list[str] = []
    all_must_pass: bool = False
