"""Every message between the supervisor and a worker, and their one encoding."""

import functools
import hashlib
import json
import signal
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from lowtide.core.config.setup import Setup
from lowtide.core.config.text import as_json
from lowtide.core.plan.batch import Batch, CaseId, Layout
from lowtide.core.results import events
from lowtide.core.results.events import Cause, CollectedCase

STACK_SIGNAL = getattr(signal, "SIGUSR2", 0)
"""Makes a worker write its stack to its log. Windows has none, and gets only the plugin."""

# The start of the names of some files in a job's scratch folder.
COVERAGE_PIECE = "coverage-piece"

MOST_CHANGED_SHARED = 20
"""How many names one `ChangedShared` holds."""

Warnings = dict[str, int]
"""How often each warning was given, by its text."""


class Message(msgspec.Struct, tag=True, tag_field="kind", omit_defaults=True):
    """A message holds plain data only, and is never stored."""


class CollectionDigest(NamedTuple):
    """What a file held when it was first collected. A later collection must find the same."""

    content: str
    ids: str = ""
    """This is empty for a trial's file, of which only the content is known."""
    stems: str = ""
    """The ids in order and without their parameters, which some modules draw at random."""

    @classmethod
    def of(cls, content: str, tests: Sequence[CollectedCase]) -> "CollectionDigest":
        ids = [test.id for test in tests]
        stems = [str(CaseId.parse(each).within).partition("[")[0].rstrip("'") for each in ids]
        return cls(content, *(_digest(each) for each in (sorted(ids), stems)))


def _digest(texts: list[str]) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:12]


class Checkout(NamedTuple):
    """A copy of another git revision, and the working tree that it stands in for."""

    working_tree: str
    folder: str


class NewCode(msgspec.Struct, tag=True):
    file: str
    function: str
    text: str
    """The whole top-level statement that holds the function, as it is to be."""
    first_line: int


class NewValues(msgspec.Struct, tag=True):
    names: list[str]
    """A country may have one parameter under several names."""
    values: dict[str, tuple[Any, Any]]
    """By date, the loaded value and what replaces it. A reform's own value stays."""


class NewAttribute(msgspec.Struct, tag=True):
    variable: str
    name: str
    value: Any


class ShorterList(msgspec.Struct, tag=True):
    """Drops an entry from a list at the top level of a module."""

    file: str
    name: str
    entry: str


Edit = NewCode | NewValues | NewAttribute | ShorterList


# From the supervisor.


class Job(Message):
    """All that a process needs to load the country and find the batch's files."""

    setup: Setup
    batch: Batch
    engine: str
    layout: Layout
    arguments: Sequence[str]
    """pytest's paths. Always the whole batch, so that its root and settings never vary."""
    unreadable: Sequence[str]
    """Files that planning refused, and that pytest must not open."""
    has_plain_cases: bool
    scratch: str
    packages: Sequence[str] = ()
    """Where the country, its extensions and its reforms are."""
    checkout: Checkout | None = None
    load_cache: str | None = None
    """The folder of the load cache, if it may be used."""


class Serve(Message):
    """Answers `Ready`: run cases in this very process."""


class Fork(Message):
    """Answers `Ready`, any number of times. It carries the new worker's socket and log."""

    worker: int


class Collect(Message):
    path: str


class RunCase(Message):
    case: str
    path: str
    position: int
    """The case's position among the tests of its file."""
    digest: CollectionDigest
    following: tuple[str, str] | None
    """The id and path of the next case. pytest needs it now, to decide which fixtures to keep."""
    key: str = ""
    in_place_of: str = ""
    """For a trial's case from a file outside the suite: the file whose conftests apply to it."""
    probe: str | None = None
    """A trial's own probe, which takes the place of the run's."""
    edits: list[Edit] = []
    options: dict[str, Any] = {}
    """What a trial tells the probes."""

    @property
    def is_an_experiment(self) -> bool:
        """Check for a trial that does not repeat the run's own conditions."""
        return bool(self.probe or self.edits)


class Stop(Message):
    pass


# From a worker.


class Started(Message):
    pid: int


class Log(Message):
    """An event for the journal, such as a probe's findings. It decides nothing in the run."""

    line: str

    @classmethod
    def of(cls, event: events.Event) -> "Log":
        return cls(events.encode(event))


class Data(Message):
    """A line of JSON for the run's spool, which the supervisor stores without reading it."""

    topic: str
    text: str


class Refused(Message):
    text: str


class CollectionProblem(NamedTuple):
    """A folder, file or class that pytest skipped, or could not collect."""

    where: str
    outcome: str
    text: str
    cause: Cause | None


class FileCollected(Message):
    path: str
    location: str
    content: str
    """The file's digest, or nothing if it changed as it was read."""
    tests: list[CollectedCase]
    deselected: list[CollectedCase] = []
    """The tests that pytest's settings or a plugin left out."""
    unmatched: list[str] = []
    """The ids of the tests that lowtide's own `-k` left out."""
    problems: list[CollectionProblem] = []
    warnings: Warnings = {}


class Ready(Message):
    files: list[str]
    """The test files that pytest found, in its own order."""
    ignored: list[str]
    problems: list[CollectionProblem]
    collected: list[FileCollected]
    order: list[str] | None
    """Every selected test, if the whole batch was collected at once."""
    why_whole: str | None
    session_wide: list[str]
    """The plugins that could fail the session for what they saw of all its tests."""
    can_fork: bool
    why_fresh: str | None
    copies: str
    why_exact: str | None
    loaded_once: bool
    loaded_bytes: int
    peak_bytes: int
    rootdir: str
    plugins: list[str] | None
    max_warnings: int | None
    warnings: Warnings
    load_warnings: Warnings
    why_built_twice: str | None
    junit_path: str | None


class Idle(Message):
    pid: int


class CacheCounts(NamedTuple):
    hits: int = 0
    evictions: int = 0
    survivors: int = 0


class Result(Message):
    end: events.End
    """The supervisor fills in the case and the worker."""
    warnings: Warnings = {}

    @classmethod
    def of(cls, outcome: str, message: str, **more: Any) -> "Result":
        return cls(events.End("", outcome, message=message, **more))


class Abandoned(Message):
    """pytest stopped during a case, and this session cannot be trusted again."""

    text: str
    result: Result | None = None
    """The case's result, if it had already failed when pytest stopped."""


class TeardownFailed(Message):
    text: str


class StillWorking(Message):
    """A probe is at work, and the worker has not hung."""

    peak_bytes: int


class Finished(Message):
    status: int
    had_failures: bool = False
    session_wide: list[str] = []
    warnings: Warnings = {}


class ChangedShared(Message):
    """The case that is ending changed these parts of a system that later cases use."""

    names: list[str]
    only_aliases: bool = False


class SharedCompared(Message):
    """The worker has compared the country's shared values with what they were last time."""

    changed: list[str] = []
    untried: list[str] = []
    """The private state that changed without its case being run again."""
    gained_mutables: bool = False
    """Whether that state gained a value which the same case may have gone on to edit."""
    covers_running_case: bool = False
    is_whole: bool = True


class ChangeTraced(Message):
    """The line of the country's that changed one shared value in the running case."""

    name: str
    place: str
    source: str
    before: str
    after: str
    is_private: bool


# From whatever watches a process.


class Reaped(Message):
    """The parent process has seen one of its forks end."""

    worker: int
    code: int


class Ending(Message):
    """A reaper's one report, and the last message that the pool gives of any worker."""

    code: int
    error: str = ""
    cpu_seconds: float = 0.0
    largest_peak: int = 0


@functools.cache
def _kind_named(name: str) -> type[Message]:
    return next(kind for kind in Message.__subclasses__() if kind.__name__ == name)


def encode(message: Message) -> bytes:
    # The standard library's JSON, because users' text can hold lone surrogates.
    return as_json(message).encode() + b"\n"


def decode(line: bytes | bytearray) -> Message:
    values = json.loads(line)
    return msgspec.convert(values, _kind_named(values["kind"]))
