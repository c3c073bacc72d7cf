"""What a journal says: one run, its cases and its verdict."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from lowtide.config.errors import Exit, gravest
from lowtide.config.quantities import cache_label, counted
from lowtide.config.runners import Runner, runner_named
from lowtide.config.setup import Setup
from lowtide.config.text import some_of
from lowtide.results import events
from lowtide.results.events import Event, Header, Problem

RED = ("failed", "error")
STOPPED = ("out_of_memory", "timed_out", "crashed")
UNFINISHED = (*STOPPED, "not_run")
FINE = ("passed", "skipped", "unaffected")
OUTCOMES = ("passed", *RED, "skipped", *UNFINISHED, "unaffected")

E = TypeVar("E", bound=Event)


def is_repeatable(part: str | None) -> bool:
    """Whether another run can hold the very same cases, as it does under one name filter."""
    return not part or (
        part.startswith(("-n ", "only ")) and "--" not in part and "debugger" not in part
    )


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in OUTCOMES if counts[name]) or "none"


@dataclass(slots=True)
class Case:
    id: str
    path: str
    index: int | None
    line: int
    name: str
    outcome: str = "not_run"
    attempts: int = 0
    message: str = ""
    output: str = ""
    cause: events.Cause | None = None
    yaml: str = ""
    seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_bytes: int = 0
    added_bytes: int = 0
    growth_bytes: int = 0
    built_bytes: int = 0
    """How much of its growth was systems and per-instant copies."""
    started_at: float | None = None
    worker: int | None = None
    ended: bool = False
    ran_after: list[str] | None = None
    """For a failure that passed when rerun alone: the cases before it in its worker."""
    blame: events.Blame | None = None
    changed_shared: list[str] | None = None
    only_aliases: bool = False
    selected_because: str | None = None

    @property
    def is_bad(self) -> bool:
        return self.outcome not in FINE

    @property
    def is_failure(self) -> bool:
        """A case that the run merely did not reach, or was stopped in, has not failed."""
        return self.is_bad and self.ended

    @property
    def place(self) -> str:
        """How a case is named to people. `lowtide run` accepts it."""
        return f"{self.path}:{self.line}"

    @property
    def label(self) -> str:
        return f"{self.place} {self.name}".rstrip()


@dataclass
class Run:
    """Every planned case is in `cases` from the start, as `not_run`, unless it was left out."""

    header: Header
    setup: Setup
    cases: dict[str, Case] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)
    """The notes that call for no action."""
    manifest: events.Manifest | None = None
    finish: events.Finish | None = None
    halted: str | None = None
    deselected: set[str] = field(default_factory=set)
    pending: set[str] = field(default_factory=set)
    """The files that stand for their own tests, because they were never collected."""
    session_wide: list[str] = field(default_factory=list)
    warnings: dict[str, dict[str, int]] = field(default_factory=dict)
    """By where they were given, so that a file which was collected twice counts once."""
    peak_bytes: int = 0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    loading_seconds: float = 0.0
    dependencies_read: set[str] = field(default_factory=set)
    workers_used: int = 0
    counters: Counter[str] = field(default_factory=Counter)
    sequences: dict[int, list[str]] = field(default_factory=dict)
    """The cases that each worker was first to start, in order."""
    shards: list["Run"] = field(default_factory=list)
    """The runs that were merged into this one."""
    samples: list[tuple[float, int]] = field(default_factory=list)
    others: dict[type, list[Event]] = field(default_factory=dict)
    """The events that need no interpreting, by kind."""

    def all(self, kind: type[E]) -> list[E]:
        return self.others.get(kind, [])  # type: ignore[return-value]

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self.all(kind)), None)

    @property
    def batch(self) -> str:
        return self.header.batch.name

    @property
    def size(self) -> int | str:
        return cache_label(self.setup.reform_cache_size)

    @property
    def shard_label(self) -> str:
        return f"{self.header.shard.number}/{self.header.shard.count}"

    @property
    def is_one_of_several_shards(self) -> bool:
        return self.header.shard.count > 1 and not self.shards

    @property
    def part(self) -> str | None:
        """Why this is not the whole batch, if it is not."""
        return ", ".join(filter(None, [self.header.part, self.halted])) or None

    @property
    def is_repeatable(self) -> bool:
        return is_repeatable(self.part) and not self.outcomes["unaffected"]

    @property
    def unread_changes(self) -> list[str]:
        """The changed variables and parameters that no case read, in the record or in this run."""
        selection = self.last(events.Selection)
        if selection is None:
            return []
        if confirmed := self.all(events.ChangesRead):
            read = {name for each in confirmed for name in each.names}
            return [name for name in selection.unread if name not in read]
        return [
            x for x in selection.unread if selection.read_as.get(x, x) not in self.dependencies_read
        ]

    @property
    def missed_by_selection(self) -> list[Case]:
        selection = self.last(events.Selection)
        if selection is None or selection.everything:
            return []
        reasons, skipped = selection.reasons(), selection.skipped_tests
        return [
            case
            for case in self.cases.values()
            if case.is_failure
            and (case.path in skipped if case.index is None else case.id not in reasons)
        ]

    @property
    def has_sources(self) -> bool:
        """False for a journal of the first release, whose results must stay as they were."""
        return events.SourceDigests in self.others

    @property
    def can_be_resumed(self) -> bool:
        """`run --resume` gives a verdict, so it cannot finish what ran for another purpose."""
        is_plain = self.setup.mode == "run" and not (self.header.verifies or self.header.replays)
        return is_plain and self.has_sources and self.setup.run.coverage is None

    @property
    def only_read_files(self) -> bool:
        """As `lint` does, and `untested` with a stored record. Then it has no cases and no peak."""
        return bool(self.last(events.Lint) or (self.last(events.Untested) and self.header.command))

    @property
    def load_seconds(self) -> float:
        return max(run.loading_seconds for run in self.shards or [self])

    def label_of(self, case: str) -> str:
        return self.cases[case].label if case in self.cases else case

    @property
    def variant(self) -> str:
        """What tells this run from the other runs of its batch."""
        words = [self.header.compared.engine] if self.header.compared else []
        if self.header.command:
            words.append("command")
        else:
            words.append(f"cache {self.size}" if self.setup.release else "unaided")
        if self.is_one_of_several_shards:
            words.append(f"shard {self.shard_label}")
        return ", ".join(words)

    @property
    def title(self) -> str:
        """Stored, and matched against a baseline's."""
        return f"{self.batch} ({self.variant})"

    @property
    def label(self) -> str:
        """For people. The cache size matters only to the commands that try several."""
        if self.setup.run.elastic and not self.header.compared:
            return self.batch + f" (shard {self.shard_label})" * self.is_one_of_several_shards
        return self.title

    @property
    def runner(self) -> Runner:
        available = min(run.header.machine.available_bytes for run in self.shards or [self])
        return runner_named(self.setup.runner, available)

    @property
    def headroom(self) -> int:
        return min(run.runner.memory - run.peak_bytes for run in self.shards or [self])

    @property
    def copies(self) -> str:
        """How parameter trees were copied: "lazy" or "exact"."""
        used = {run.manifest.copies for run in self.shards or [self] if run.manifest}
        return "+".join(sorted(used)) or ("exact" if self.setup.exact else "none")

    @property
    def reform_builds(self) -> int:
        return sum(build.what == "reform" for build in self.all(events.Build))

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(case.outcome for case in self.cases.values())

    @property
    def tally(self) -> str:
        return tally(self.outcomes)

    @property
    def is_complete(self) -> bool:
        """Whether its peak and CPU describe all the cases that it selected."""
        return self.status in (Exit.OK, Exit.FAILED) and not (
            self.halted or self.setup.run.only_selects
        )

    @property
    def selects_nothing(self) -> bool:
        if self.header.command or (self.is_one_of_several_shards and self.header.plan.entries):
            return False
        return self.deselected.issuperset(self.cases)

    @property
    def failed_checks(self) -> list[events.Check]:
        """The leaks found. An unaided run is only a control, and is expected to retain."""
        leaks = self.last(events.Leaks) if self.setup.release else None
        return [check for check in leaks.checks if check.passed is False] if leaks else []

    def all_problems(self) -> Iterator[Problem]:
        """With those that are only known from all the cases, and so from all the shards."""
        yield from self.problems
        limit = self.manifest.max_warnings if self.manifest else None
        count = sum(sum(counts.values()) for counts in self.warnings.values())
        if limit is not None and count > limit:
            text = f"{counted(count, 'warning')}, and pytest's max_warnings allows {limit:,}"
            yield Problem(Exit.FAILED, text)
        if self.setup.run.fail_on_changed_shared is not False:
            yield from (Problem(Exit.FAILED, text) for text in self.shared_changes())

    def shared_changes(self) -> Iterator[str]:
        """Describe each change to a shared value, with the first case that made it."""
        counts_aliases = self.setup.run.fail_on_changed_shared
        changers: dict[str, list[Case]] = {}
        for case in self.cases.values():
            if case.changed_shared and (counts_aliases or not case.only_aliases):
                changers.setdefault(", ".join(case.changed_shared), []).append(case)
        for names, (first, *others) in changers.items():
            who = first.label if first.index is not None else f"a test in {first.path}"
            also = f" So did {some_of([case.place for case in others])}." if others else ""
            yield f"{who} changed the shared {names}, which later cases use.{also}"
        for change in self.all(events.SharedChange):
            first_place, last_place = (self.cases[change.cases[n]].place for n in (0, -1))
            yield (
                f"one of {len(change.cases):,} cases, from {first_place} to {last_place}, changed "
                f"the shared {', '.join(change.names)}, which later cases use."
            )

    @property
    def status(self) -> Exit:
        counts = self.outcomes
        statuses = [problem.status for problem in self.all_problems()]
        if any(
            counts[name]
            for name in (STOPPED if self.halted or self.setup.run.only_selects else UNFINISHED)
        ):
            statuses.append(Exit.INCOMPLETE)
        if any(counts[name] for name in RED) or self.failed_checks or self.halted:
            statuses.append(Exit.FAILED)
        if self.selects_nothing:
            statuses.append(Exit.NO_CASES)
        return gravest(statuses)
