"""What a journal says: one run, its cases and its verdict."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from lowtide.core.config.errors import Exit, gravest
from lowtide.core.config.quantities import Runner, cache_label, counted, runner_named
from lowtide.core.config.setup import Setup
from lowtide.core.config.text import some_of
from lowtide.core.results import events
from lowtide.core.results.events import Event, Header, Problem

RED = ("failed", "error")
STOPPED = ("out_of_memory", "timed_out", "crashed")
UNFINISHED = (*STOPPED, "not_run")
FINE = ("passed", "skipped", "unaffected")
OUTCOMES = ("passed", *RED, "skipped", *UNFINISHED, "unaffected")

E = TypeVar("E", bound=Event)


def tally(counts: Counter[str]) -> str:
    return ", ".join(f"{counts[name]:,} {name}" for name in OUTCOMES if counts[name]) or "none"


class CasePlace(NamedTuple):
    path: str
    line: int
    name: str

    @property
    def place(self) -> str:
        """Return the file and line that reports name the case by. `lowtide run` accepts it."""
        return f"{self.path}:{self.line}"

    @property
    def label(self) -> str:
        return f"{self.place} {self.name}".rstrip()


class Case(events.End, kw_only=True):
    """A case's result, with its place and with what the rest of the journal says of it."""

    path: str
    index: int | None
    line: int
    name: str
    built_bytes: int = 0
    """How much of its growth was systems and per-instant copies."""
    started_at: float | None = None
    ended: bool = False
    ran_after: list[str] | None = None
    """The cases that ran before it in its worker, if it failed there and then passed alone."""
    blame: events.Blame | None = None
    selected_because: str | None = None

    @classmethod
    def planned(cls, found: events.CollectedCase) -> "Case":
        case, path, index, line, name = found
        return cls(case, "not_run", attempts=0, path=path, index=index, line=line, name=name)

    @property
    def id(self) -> str:
        return self.case

    @property
    def is_bad(self) -> bool:
        return self.outcome not in FINE

    @property
    def is_failure(self) -> bool:
        """Check whether the case failed. One that the run did not reach, or stopped in, has not."""
        return self.is_bad and self.ended

    @property
    def where(self) -> CasePlace:
        return CasePlace(self.path, self.line, self.name)

    @property
    def place(self) -> str:
        return self.where.place

    @property
    def label(self) -> str:
        return self.where.label


@dataclass(kw_only=True)
class EventsByKind:
    others: dict[type, list[Event]] = field(default_factory=dict)
    """The events that need no interpreting."""

    def all(self, kind: type[E]) -> list[E]:
        return self.others.get(kind, [])  # type: ignore[return-value]

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self.all(kind)), None)


@dataclass
class StandaloneJournal(EventsByKind):
    header: events.Standalone


@dataclass
class Run(EventsByKind):
    """One run's results. A planned case starts in `cases` as `not_run`, unless it was left out."""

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
    """The warnings, by where they were given, so that a file collected twice counts once."""
    peak_bytes: int = 0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    loading_seconds: float = 0.0
    workers_used: int = 0
    counters: Counter[str] = field(default_factory=Counter)
    sequences: dict[int, list[str]] = field(default_factory=dict)
    """The cases that each worker was first to start, in order."""
    shards: list["Run"] = field(default_factory=list)
    """The runs that were merged into this one."""
    samples: list[tuple[float, int]] = field(default_factory=list)

    @property
    def batch(self) -> str:
        return self.header.batch.name

    @property
    def cpu_seconds_saved(self) -> float:
        """Return how much more CPU time the run would have taken without the load cache."""
        return round(sum(each.seconds_saved for each in self.all(events.LoadCache)), 2)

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
        """Return why this is not the whole batch, if it is not."""
        return ", ".join(filter(None, [self.header.part, self.halted])) or None

    @property
    def is_repeatable(self) -> bool:
        return self.header.is_repeatable and not (self.halted or self.outcomes["unaffected"])

    @property
    def unread_changes(self) -> list[str]:
        """Return the changed variables and parameters that no case reads, recorded or run now."""
        selection = self.last(events.Selection)
        read = {name for each in self.all(events.ChangesRead) for name in each.names}
        return [name for name in selection.unread if name not in read] if selection else []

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
        """Check whether the journal has the digests that tell if the run's files have changed."""
        return events.SourceDigests in self.others

    @property
    def can_be_resumed(self) -> bool:
        """Check whether `--resume` can finish it.

        Only a command with that flag stores its arguments.
        """
        return self.header.words is not None and self.setup.coverage is None

    @property
    def load_seconds(self) -> float:
        return max(run.loading_seconds for run in self.shards or [self])

    def label_of(self, case: str) -> str:
        return self.cases[case].label if case in self.cases else case

    @property
    def variant(self) -> str:
        """Return what tells this run from the other runs of its batch."""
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
        """Return the name that is stored, and matched against a baseline's."""
        return f"{self.batch} ({self.variant})"

    @property
    def label(self) -> str:
        """Name the run for people. The cache size matters only to commands that try several."""
        if not (self.setup.is_a_measurement or self.header.compared):
            return self.batch + (
                f" (shard {self.shard_label})" if self.is_one_of_several_shards else ""
            )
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
        """Return how parameter trees were copied: "lazy" or "exact"."""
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
        """Check whether its peak and CPU describe all the cases that it selected."""
        return self.status in (Exit.OK, Exit.FAILED) and not (
            self.halted or self.setup.only_selects
        )

    @property
    def selects_nothing(self) -> bool:
        if self.header.command or (self.is_one_of_several_shards and self.header.plan.entries):
            return False
        # A module or a folder that skips itself gives pytest no test either.
        left = (case for case in self.cases.values() if case.id not in self.deselected)
        return all(case.outcome == "skipped" and not case.attempts for case in left)

    def all_problems(self) -> Iterator[Problem]:
        """Yield the run's problems, including those that only all its cases together can show."""
        yield from self.problems
        limit = self.manifest.max_warnings if self.manifest else None
        count = sum(sum(counts.values()) for counts in self.warnings.values())
        if limit is not None and count > limit:
            text = f"{counted(count, 'warning')}, and pytest's max_warnings allows {limit:,}"
            yield Problem(Exit.FAILED, text)
        if self.setup.fail_on_changed_shared is not False:
            yield from self.shared_changes()

    def shared_changes(self) -> Iterator[Problem]:
        """Describe each cause of a change to shared values once, with the cases that led to it."""
        counts_aliases = self.setup.fail_on_changed_shared
        changers = [
            case
            for case in self.cases.values()
            if case.changed_shared and (counts_aliases or not case.only_aliases)
        ]
        # Each shard has looked for the causes in its own cases.
        causes: dict[str, list[events.SharedCause]] = {}
        for cause in self.all(events.SharedCause):
            causes.setdefault(cause.place, []).append(cause)
        excused = {name for each in self.all(events.ChangedBefore) for name in each.names}
        explained = set(excused)
        for alike in causes.values():
            names = list(
                dict.fromkeys(x for cause in alike for x in cause.names if x not in excused)
            )
            if not names:
                continue
            explained.update(names)
            cases = [case for case in changers if not set(names).isdisjoint(case.changed_shared)]
            yield _problem_of(alike[0], names, cases)
        others: dict[str, list[Case]] = {}
        for case in changers:
            if names := [name for name in case.changed_shared if name not in explained]:
                others.setdefault(some_of(names), []).append(case)
        for listed, (first, *rest) in others.items():
            also = f" So did {some_of([case.place for case in rest])}." if rest else ""
            text = f"{_who(first)} changed the shared {listed}, which later cases use.{also}"
            yield Problem(Exit.FAILED, text)
        for change in self.all(events.SharedChange):
            if names := [name for name in change.names if name not in explained]:
                first_place, last_place = (self.cases[change.cases[n]].place for n in (0, -1))
                yield Problem(
                    Exit.FAILED,
                    f"one of {len(change.cases):,} cases, from {first_place} to {last_place}, "
                    f"changed the shared {some_of(names)}, which later cases use.",
                )

    @property
    def status(self) -> Exit:
        counts = self.outcomes
        statuses = [problem.status for problem in self.all_problems()]
        if any(
            counts[name]
            for name in (STOPPED if self.halted or self.setup.only_selects else UNFINISHED)
        ):
            statuses.append(Exit.INCOMPLETE)
        if any(counts[name] for name in RED) or self.halted:
            statuses.append(Exit.FAILED)
        if self.selects_nothing:
            statuses.append(Exit.NO_CASES)
        return gravest(statuses)


def _who(case: Case) -> str:
    return case.label if case.index is not None else f"a test in {case.path}"


def _problem_of(cause: events.SharedCause, names: list[str], cases: list[Case]) -> Problem:
    text = f"{cause.place} changed the shared {some_of(names, 1)}, which later cases use."
    if cause.is_private:
        text += " The case calculates something else when it runs again."
    lines = [cause.source, f"Before: {cause.before}", f"After:  {cause.after}"]
    if cases:
        others = f", and in {counted(len(cases) - 1, 'other case')}" if cases[1:] else ""
        lines.append(f"In {_who(cases[0])}{others}")
    return Problem(Exit.FAILED, text, "\n".join(lines))


@dataclass
class Results:
    """All that the journals of one or more commands hold."""

    runs: Sequence[Run]
    standalone: Sequence[StandaloneJournal] = ()
    gate: events.Gate = field(default_factory=events.Gate)

    def all(self, kind: type[E]) -> list[E]:
        return [event for each in (*self.runs, *self.standalone) for event in each.all(kind)]

    def last(self, kind: type[E]) -> E | None:
        return next(reversed(self.all(kind)), None)

    @property
    def cases(self) -> list[Case]:
        return [case for run in self.runs for case in run.cases.values()]

    @property
    def skips_every_case(self) -> bool:
        is_whole = not any(run.is_one_of_several_shards for run in self.runs)
        return is_whole and {case.outcome for case in self.cases} == {"skipped"}
