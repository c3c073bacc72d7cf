"""What `review` hears from its probe, and what it writes to the journal."""

from typing import Literal

from msgspec import Struct

from lowtide.core.protocol.messages import Message
from lowtide.core.report.document import Row
from lowtide.core.results.calculations import OutputValues
from lowtide.core.results.events import Event, Finding
from lowtide.core.results.model import CasePlace

PROBE = "lowtide.checks.review.probe"
SCREENING_PROBE = "lowtide.checks.review.readers"
WITNESS_PROBE = "lowtide.checks.review.witness"
TOPIC = "values"


class Gave(Message):
    """The values of one case. Only those that moved reach the journal."""

    case: str
    values: OutputValues


class Unchanged(Message):
    """The positions of the trial's edits that change no result of the running case."""

    edits: list[int]


class Witness(Message):
    """A case that passes, and that would fail for one mutant."""

    text: str
    description: str
    """Says which case it was made from, and how."""


class TriedMutant(Struct):
    path: str
    line: int
    name: str
    what: str
    outcome: Literal["noticed", "not tried", "survived", "not reached"]
    """One that no case reaches is kept only for its example."""
    witness: str = ""
    example: str = ""
    file: str = ""
    """The name of the example's file in the results folder."""
    was_searched_fully: bool = True
    """It is false if the time ran out before the search for an example had ended."""


class ValueChange(Struct, frozen=True):
    """A dated value that was added, edited or removed, with what applies then on each side."""

    parameter: str
    date: str
    old: str | None
    new: str | None
    line: int
    is_as_loaded: bool = False
    """Whether no value is written for this date, and loading gives another, as by uprating."""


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
    """One of "variable", "attribute", "formula", "function", "constant" and "file"."""
    name: str
    """The name of what changed. A constant is named after the function that uses it."""
    how: str
    """One of "added", "removed" and "edited"."""
    path: str = ""
    line: int = 0
    old: str | None = None
    new: str | None = None
    """For an attribute, which is named as in `tax.defined_for`, its two values."""


class ModelChanges(Struct):
    files: list[ParameterFile] = []
    derived: list[str] = []
    """Parameters with other values once loaded, that no edited value or index accounts for."""
    code: list[CodeChange] = []
    parameters: int = 0
    variables: int = 0
    """How many of each were compared."""

    @property
    def has_changed(self) -> bool:
        return bool(self.files or self.derived or self.code)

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
    """Whether the case as it is today passes on both sides."""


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
    branch: str | None = None
    """The branch whose merge base the revision is, if it was not named."""
    ran: int = 0
    skipped: int = 0
    """The cases of today's that ran, and those that an earlier record showed to be unaffected."""
    broken: list[Breakage] = []
    newly_passing: list[CasePlace] = []
    still_failing: list[CasePlace] = []
    fail_without: list[CasePlace] = []
    pass_without: list[CasePlace] = []
    cannot_run_without: list[CasePlace] = []
    """These three are the new and edited cases that pass today, by how they do on the revision."""
    movements: list[Movement] = []
    compared: int = 0
    """The cases that ran on both sides."""
    unaffected: int = 0
    """The cases that the change cannot affect, and so did not run on the old side."""
    why_every_case: str | None = None
    """Why the old side could skip no case, if it could not."""
    uncompared: int = 0
    """The cases that gave no value on one side, as when all their outputs are new variables."""
    unchecked: list[Finding] = []
    """The changes that no case of this run exercises. Another shard or batch may."""
    changed_values: int = 0
    changed_formulas: int = 0
    edited_cases: int = 0
    """These three count what was looked at for `unchecked` and `weakened`."""
    weakened: list[Finding] = []
    mutants: list[TriedMutant] = []
    notes: list[str] = []
    all_must_pass: bool = False
