"""Every event of a journal, and their one encoding. Released formats must stay readable."""

import hashlib
import json
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct

from lowtide.core.config.errors import Exit
from lowtide.core.config.setup import Setup
from lowtide.core.config.text import as_json
from lowtide.core.plan.batch import Batch, CaseId

FORMAT = 1

Purpose = Literal["verdict", "retry", "recheck", "rerun", "coverage"]
"""Why a case is run. Only a verdict or a retry gives it its outcome."""


class Finding(Struct, frozen=True, omit_defaults=True):
    rule: str
    path: str
    line: int
    message: str
    name: str | None = None
    """The variable or the parameter that it concerns."""
    example: str = ""
    """The text of a file with a case that shows it."""
    case: str = ""
    """The name of the case that it is in."""
    since: str = ""
    """The date from which its formula applies."""


class NewerFormatError(Exception):
    pass


class Event(Struct, tag_field="event", tag=str.lower, kw_only=True):
    at: float | None = None
    """Seconds from the run's start. The journal fills it in."""


class Machine(Struct):
    python: str
    platform: str
    cores: int
    memory_bytes: int
    available_bytes: int
    packages: dict[str, str]


class PlanMark(Struct):
    digest: str = ""
    entries: int = 0


class ShardMark(Struct):
    number: int = 1
    count: int = 1
    split: str = ""


class Compared(Struct, frozen=True):
    engine: str
    repeat: int
    bisecting: bool = False


class PlannedRow(NamedTuple):
    path: str
    position: int | None
    """A YAML case's index. None stands for a whole file of Python tests."""
    line: int
    name: str


class CollectedCase(NamedTuple):
    """A case as pytest collected it."""

    id: str
    path: str
    position: int | None
    line: int
    name: str

    @classmethod
    def at(cls, path: str, index: int | None, line: int = 1, name: str = "") -> "CollectedCase":
        return cls(str(CaseId(path, index)), path, index, line, name)


class Header(Event, tag="run"):
    format: int
    series: str
    planned_runs: int
    position: int
    started: str
    batch: Batch
    setup: Setup
    metric: str
    machine: Machine
    plan: PlanMark = msgspec.field(default_factory=PlanMark)
    shard: ShardMark = msgspec.field(default_factory=ShardMark)
    entries: list[PlannedRow] = []
    engine: str = ""
    targets: list[str] = []
    verifies: bool = False
    replays: bool = False
    command: str | None = None
    compared: Compared | None = None
    part: str | None = None
    """The option that leaves out some of the batch's tests, if one does."""
    is_repeatable: bool = True
    """Whether another run can hold the very same cases, as it does under one name filter."""
    words: list[str] | None = None
    """The arguments that chose the cases, for `--resume` and `--last-failed` to use again."""
    commit: str | None = None
    attempt: tuple[str, int] | None = None
    """The id of the workflow's run and the number of the attempt, on GitHub Actions."""
    rerun: dict[str, list[str]] | None = None
    """The Python tests that `--last-failed` runs again, by file."""
    concludes: bool = False
    """Whether its command's last journal has `concluded`, unless the command was killed."""


class Standalone(Event):
    """The first line of the journal of a command that only read files, and so made no run."""

    format: int
    command: str
    folder: str


class SourceDigests(Event, tag="sources"):
    code: dict[str, str]
    tests: dict[str, str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(json.dumps(sorted(self.code.items())).encode()).hexdigest()[:16]


class Phase(Event):
    name: str


class Manifest(Event):
    added: list[CollectedCase]
    deselected: list[str]
    forks: bool
    workers: int
    copies: str
    why_exact: str | None
    why_fresh: str | None
    loaded_once: bool
    loaded_bytes: int
    rootdir: str
    plugins: list[str] | None
    pending: list[str] | None = None
    """The files whose tests are unknown until they are collected."""
    why_whole: str | None = None
    why_built_twice: str | None = None
    max_warnings: int | None = None
    junit_path: str | None = None
    """The file that pytest's own `--junitxml` names."""
    judged: bool = False
    """Whether one process runs the whole batch, because a plugin must see all its tests."""
    delegated_to_first_shard: bool = msgspec.field(default=False, name="ceded")
    """Whether this shard left its cases to the first, for that reason."""


class Collected(Event, omit_defaults=True):
    path: str
    added: list[CollectedCase] = []
    deselected: list[str] = []
    unmatched: list[str] = []


class Start(Event):
    case: str
    worker: int
    purpose: Purpose


class WrongOutput(Struct, frozen=True):
    variable: str
    period: str
    member: str
    """The id of the one member that is checked, or nothing if it is the whole entity."""
    expected: str
    got: str
    margin: str
    """The margin that was allowed. It is empty for a value that is not a number."""


class Cause(Struct, omit_defaults=True, frozen=True):
    text: str
    place: str = ""
    source: str = ""
    outputs: tuple[WrongOutput, ...] = ()


class End(Event, omit_defaults=True):
    """A case's result. The worker makes it, and the supervisor adds what only it knows."""

    case: str
    outcome: str
    worker: int | None = None
    message: str = ""
    output: str = ""
    cause: Cause | None = None
    yaml: str = ""
    """The text of a YAML case that failed."""
    attempts: int = 1
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_bytes: int = 0
    added_bytes: int = 0
    growth_bytes: int = 0
    counters: dict[str, int] | None = None
    changed_shared: list[str] = []
    only_aliases: bool = False
    """Whether all of those are new names for values at an instant, which hide no parameter."""


class Recheck(Event):
    case: str
    outcome: str
    counts: bool = False
    """Whether it is one more attempt. The first release gave a rerun a `start` of its own."""


class Blame(Event):
    """Why a case that passes alone failed among the others."""

    case: str
    replays: int
    flaky: bool = False
    polluted_by: list[str] = []
    bound: str | None = None
    """The limit on the search that was reached, if one was."""


class SharedChange(Event, tag="shared_change"):
    """One of these cases changed values in the country's modules. Usually only one is listed."""

    cases: list[str]
    names: list[str]


class ChangedBefore(Event, tag="changed_before"):
    """The shared values that an earlier revision changes in the same way, which fail nothing."""

    names: list[str]


class SharedCause(Event, tag="shared_cause"):
    """A line of the country's that changes shared values. `before` and `after` are of the first."""

    place: str
    source: str
    names: list[str]
    before: str
    after: str
    is_private: bool = False
    """Whether it counts only because its case calculates something else when it runs again."""


class Teardown(Event):
    case: str
    message: str


class Warned(Event):
    where: str
    """A case, a file that was being collected, or a stage of the session."""
    counts: dict[str, int]


class LoadWarnings(Event, tag="load_warnings"):
    """Raised while the country loaded. They come before pytest starts, so it never counts them."""

    counts: dict[str, int]


class LoadCache(Event, tag="load_cache"):
    """What a process has taken from the load cache, and had to work out, since it last said."""

    hits: int = 0
    misses: int = 0
    seconds_saved: float = 0.0
    """The CPU time that the hits took when they were worked out, less what the cache took."""


class SessionWidePlugins(Event, tag="judges"):
    plugins: list[str]


class Build(Event):
    worker: int
    what: str
    bytes: int
    seconds: float


class Sample(Event):
    bytes: int


class WorkerChange(Event, tag="worker"):
    worker: int
    change: str
    allowed: int


class Breach(Event):
    limit: str
    bytes: int
    case: str | None = None


class Problem(Event):
    """Something wrong with a run as a whole."""

    status: Exit
    text: str
    detail: str = ""
    ends_run: bool = False
    """Such a problem only left cases unfinished, and is over once the run is resumed."""
    reason: str = ""
    """The text without its mention of a log, if it has one."""


class Note(Event):
    text: str
    urgent: bool = False
    is_detail: bool = False
    """Whether it calls for no action, so that the terminal shows it only under --details."""


class Halted(Event):
    """No more cases were started, because the user asked for that."""

    reason: str


class Resumed(Event):
    setup: Setup
    batch: str
    cases_left: int


class Finish(Event):
    peak_bytes: int
    cpu_seconds: float
    interrupted: bool


class Selection(Event):
    is_audit: bool
    """Whether every case is run all the same."""
    everything: str | None = None
    because: dict[str, dict[str, list[int]]] = {}
    """What is selected, by reason and by file. A file of Python tests has no indexes."""
    changes: list[tuple[str, int]] = []
    unread: list[str] = []
    share: float = 1.0
    """The selected cases' share of the time that all the recorded cases took."""
    read_as: dict[str, str] = {}
    """For each of `unread`, the dependency that a case would have if it read it."""
    skipped_tests: dict[str, list[tuple[str, int, str]]] = {}
    """The id, line and name of each unaffected Python test, by file."""
    record: str = ""
    """The digest of the record that was selected with."""
    unforeseen: str = "only pytest could find it"
    """Why a test ran that is in no plan."""

    def reasons(self) -> dict[str, str]:
        return {
            case: reason
            for reason, files in self.because.items()
            for path, indexes in files.items()
            for case in [str(CaseId(path, index)) for index in indexes] or [path]
        }


class ChangesRead(Event, tag="changes_read"):
    """The changes that no recorded case had read, and that a case of this run did read."""

    names: list[str]


class Findings(Event):
    """What a check's probe found. Several workers may find the same thing."""

    findings: list[Finding]


class Fixed(Event):
    """These cases failed, and pass now that the command has rewritten them."""

    cases: list[str]


# These concern a whole command, and follow the `finish` of its last journal.


class KnownFindings(Event, tag="known_findings"):
    """The findings of `--baseline`, each as the key that its check knows it by."""

    keys: list[tuple[str, ...]]


class Interrupted(Event):
    pass


class Concluded(Event):
    """All that could still fail the command, such as the gate, is in its journals."""


class Conclusion(Event):
    status: Exit
    text: str
    first_release: str | None = None


class Differences(Event):
    """How a replay differs from its original. A row has a name, the old value and the new one."""

    rows: list[tuple[str, str, str]]


class CoverageTotal(Event, tag="coverage_total"):
    percent: float | None
    required: float | None = None
    """`fail_under`, if the total falls short of it."""
    error: str = ""


class PreviousCase(Struct):
    id: str
    path: str
    index: int | None
    name: str
    outcome: str
    seconds: float
    added_bytes: int


class PreviousRun(Struct):
    """The fields of a run in results.json that a later run is compared with."""

    batch: str
    setting: str
    mode: str
    metric: str
    complete: bool
    peak_bytes: float
    cpu_seconds: float
    cases: list[PreviousCase]
    part: str | None = None
    recorded: bool | None = None
    """Whether it made a record, which costs time and memory. None if the results do not say."""
    cpu_seconds_saved: float = 0.0
    variables: list[dict[str, Any]] = []
    """The figures of each variable, if the run's command measured them."""

    @property
    def title(self) -> str:
        return f"{self.batch} ({self.setting})"


class Gate(Event):
    baseline: list[PreviousRun] | None = None
    max_peak_growth: float | None = None
    max_cpu_growth: float | None = None
    min_headroom: int | None = None
    why_no_baseline: str | None = None


class Merged(Event):
    """What `lowtide report` added when it gathered these journals into one folder."""

    gate: Gate
    problems: list[Problem]
    runner: str | None
    coverage: CoverageTotal | None
    warnings: list[str] = []


def encode(event: Event) -> str:
    return as_json(event) + "\n"


_KINDS: dict[str, type[Event]] = {}


def decode(line: bytes, upgrade: Callable[[Any], Any] = lambda values: values) -> Event | None:
    """Return a line's event, or None if it is of no known kind. Damage raises `ValueError`."""
    values = json.loads(line)
    if not isinstance(values, dict) or not isinstance(values.get("event"), str):
        raise ValueError("not an event")
    if values["event"] in ("run", "standalone") and values.get("format") != FORMAT:
        raise NewerFormatError(values.get("format"))
    try:
        kind = _kind_named((values := upgrade(values))["event"])
        return msgspec.convert(values, kind) if kind else None
    except (msgspec.ValidationError, KeyError, TypeError) as error:
        raise ValueError(str(error)) from None


def _kind_named(tag: str) -> type[Event] | None:
    """Look among the events of the core, and of the commands that have been imported."""
    if tag not in _KINDS:
        _KINDS.update((str(x.__struct_config__.tag), x) for x in Event.__subclasses__())
    return _KINDS.get(tag)
