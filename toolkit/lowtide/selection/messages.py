"""What the selector and its probe tell each other."""

from typing import NamedTuple

import msgspec

from lowtide.core.protocol.messages import Message

DEPENDENCIES = "dependencies"
ONLY_THE_SNAPSHOT = "only_the_snapshot"
"""The probe's option for a run that selects, but makes no record."""
DESCRIBES_THE_MODEL = "describes_the_model"
"""The probe's option for a snapshot from which a reader can be told what has changed."""

# These are too large for a socket, so they are files in the job's scratch folder.
INVENTORY, SNAPSHOT = "inventory", "snapshot"


class Inventory(Message):
    folder: str
    packages: list[str]
    files: dict[str, str]
    """The digest of each file of the project's code and data."""


class DefinedFormula(NamedTuple):
    key: str
    variable: str
    start: str
    file: str
    line: int
    function: str
    """The name of its function as a dependency, if that is the project's own code."""


class DefinedVariable(NamedTuple):
    file: str
    settings: dict[str, str | list[str]]


class Definitions(msgspec.Struct):
    """All that a suite could test."""

    formulas: list[DefinedFormula] = []
    parameters: dict[str, dict[str, list[str]]] = {}
    """The values and scales in each file, with any other names that the country gives them."""
    uprates: dict[str, list[str]] = {}
    """For an index, the parameters that the engine works out from it while loading."""
    latest: dict[str, tuple[str, str]] = {}
    """For a parameter, the date of the last value in its file, and the first date at which a case
    reads that value. The second is earlier in a country that moves dates to the start of a year."""

    def written_parameters(self) -> set[str]:
        """Return the parameters that are in a file, without the engine's copies and additions."""
        names = {name for each in self.parameters.values() for name in each}
        return names - {f"baseline.{name}" for name in names}


class Snapshot(Message):
    """Everything that a case could depend on, as it is once the country has loaded."""

    digests: dict[str, str] = {}
    parameters: dict[str, str] = {}
    formulas: dict[str, str] = {}
    """The variable that each formula belongs to."""
    variables: dict[str, DefinedVariable] = {}
    exact_constants: dict[str, str] = {}
    """For each function, a digest of the globals that it uses, except the inexact ones. This and
    `variables` are filled only under the option `DESCRIBES_THE_MODEL`."""
    words: dict[str, list[str]] = {}
    """The names that each function uses."""
    aliases: list[list[str]] = []
    """Groups of names that lead to the same mutable object."""
    opened_by_the_loader: list[str] = []
    definitions: Definitions = msgspec.field(default_factory=Definitions)
    error: str = ""


class Dependencies(msgspec.Struct, omit_defaults=True):
    """What a case depends on, or what some links stand for. It goes to the run's spool."""

    case: str
    """The case's id, or a Python test's file. It is empty if the data belongs only to links."""
    links: list[str]
    known: int
    """How many names this worker has sent before. It numbers them as it goes."""
    names: list[str]
    numbers: str
    """The numbers of its dependencies, packed and in base 64."""
