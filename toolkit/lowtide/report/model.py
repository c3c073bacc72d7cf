"""What a journal says: one run, its cases and its verdict."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lowtide.errors import Exit, InputError, gravest
from lowtide.job import Setup
from lowtide.journal import Event, read_events
from lowtide.quantities import cache_label, counted

RED = ("failed", "error")
UNFINISHED = ("out_of_memory", "timed_out", "crashed", "not_run")
OUTCOMES = ("passed", *RED, "skipped", *UNFINISHED)

_MEASURES = ("seconds", "cpu_seconds", "peak_bytes", "added_bytes", "growth_bytes")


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

    @property
    def is_bad(self) -> bool:
        return self.outcome not in ("passed", "skipped")

    @property
    def place(self) -> str:
        return f"{self.path}:{self.line}"


@dataclass(frozen=True)
class Problem:
    """Something wrong with a run as a whole."""

    status: Exit
    text: str
    detail: str = ""


@dataclass
class Run:
    header: Event
    setup: Setup
    cases: dict[str, Case] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    manifest: Event = field(default_factory=dict)
    finish: Event | None = None
    leaks: Event | None = None
    audit: list[dict[str, Any]] = field(default_factory=list)
    conclusion: Event | None = None
    peak_bytes: int = 0
    cpu_seconds: float = 0.0
    wall_seconds: float = 0.0
    samples: list[tuple[float, int]] = field(default_factory=list)
    builds: list[Event] = field(default_factory=list)
    breaches: list[Event] = field(default_factory=list)
    worker_changes: list[Event] = field(default_factory=list)
    counters: Counter[str] = field(default_factory=Counter)
    sequences: dict[int, list[str]] = field(default_factory=dict)
    """The cases that each worker was first to start, in order."""
    shards: list["Run"] = field(default_factory=list)
    """The runs that were merged into this one."""

    @property
    def batch(self) -> str:
        return str(self.header["batch"]["name"])

    @property
    def size(self) -> int | str:
        return cache_label(self.setup.reform_cache_size)

    @property
    def shard_label(self) -> str:
        return "{number}/{count}".format(**self.header["shard"])

    @property
    def is_one_of_several_shards(self) -> bool:
        return self.header["shard"]["count"] > 1 and not self.shards

    @property
    def variant(self) -> str:
        """What tells this run from the other runs of its batch."""
        words = [self.header.get("compared", {}).get("engine", "")]
        if self.header.get("command"):
            words.append("command")
        else:
            words.append(f"cache {self.size}" if self.setup.release else "unaided")
        if self.is_one_of_several_shards:
            words.append(f"shard {self.shard_label}")
        return ", ".join(filter(None, words))

    @property
    def title(self) -> str:
        return f"{self.batch} ({self.variant})"

    @property
    def copies(self) -> str:
        """How parameter trees were copied: "lazy" or "exact"."""
        used = {run.manifest["copies"] for run in self.shards or [self] if run.manifest}
        return "+".join(sorted(used)) or ("exact" if self.setup.exact else "none")

    @property
    def reform_builds(self) -> int:
        return sum(build["what"] == "reform" for build in self.builds)

    @property
    def outcomes(self) -> Counter[str]:
        return Counter(case.outcome for case in self.cases.values())

    @property
    def tally(self) -> str:
        counts = self.outcomes
        return ", ".join(f"{counts[name]:,} {name}" for name in OUTCOMES if counts[name]) or "none"

    @property
    def is_complete(self) -> bool:
        """Whether its peak and CPU describe the whole batch."""
        return self.status in (Exit.OK, Exit.FAILED)

    @property
    def selects_nothing(self) -> bool:
        if self.header.get("command"):
            return False
        if self.is_one_of_several_shards and self.header["plan"]["entries"]:
            return False
        return set(self.cases) <= set(self.manifest.get("deselected", ()))

    @property
    def failed_checks(self) -> list[dict[str, Any]]:
        """The leaks found. An unaided run is only a control, and is expected to retain."""
        checks = self.leaks["checks"] if self.leaks and self.setup.release else []
        return [check for check in checks if check["passed"] is False]

    @property
    def status(self) -> Exit:
        counts = self.outcomes
        statuses = [problem.status for problem in self.problems]
        if any(counts[name] for name in UNFINISHED):
            statuses.append(Exit.INCOMPLETE)
        if any(counts[name] for name in RED):
            statuses.append(Exit.FAILED)
        if self.failed_checks:
            statuses.append(Exit.FAILED)
        if self.selects_nothing:
            statuses.append(Exit.NO_CASES)
        return gravest(statuses)


def read_run(path: Path) -> Run:
    try:
        return _Reader(read_events(path)).run
    except InputError:
        raise
    except (KeyError, TypeError, ValueError, StopIteration) as error:
        raise DamagedError(
            f"{path} is cut off or damaged, and cannot be read ({error!r})"
        ) from None


class DamagedError(Exception):
    pass


class _Reader:
    def __init__(self, events: Iterable[Event]) -> None:
        remaining = iter(events)
        header = next(remaining)
        self.run = run = Run(header, Setup.from_json(header["setup"]))
        for path, index, line, name, *_ in header["entries"]:
            if index is not None:
                self._add(f"{path}::{index}", path, index, line, name)
        self._counters: dict[int, dict[str, int]] = {}
        self._running: dict[int, Case | None] = {}
        for event in remaining:
            run.wall_seconds = event.get("at", run.wall_seconds)
            if handler := getattr(self, f"_on_{event['event']}", None):
                handler(event)
        self._conclude()

    def _add(self, case: str, *details: Any) -> None:
        self.run.cases[case] = Case(case, *details)

    def _incomplete(self, text: str) -> None:
        self.run.problems.append(Problem(Exit.INCOMPLETE, text))

    def _on_damage(self, event: Event) -> None:
        self._incomplete(f"line {event['line']} of the journal is cut off or damaged")

    def _on_manifest(self, event: Event) -> None:
        self.run.manifest = event
        for row in event["added"]:
            self._add(*row)

    def _on_start(self, event: Event) -> None:
        case, worker, purpose = self.run.cases[event["case"]], event["worker"], event["purpose"]
        case.attempts += purpose != "coverage"
        self._running[worker] = None
        if purpose in ("verdict", "retry"):
            case.started_at, case.worker, case.built_bytes = event["at"], worker, 0
            self._running[worker] = case
        if purpose == "verdict":
            self.run.sequences.setdefault(worker, []).append(case.id)

    def _on_end(self, event: Event) -> None:
        case = self.run.cases[event["case"]]
        if case.ended or event["outcome"] not in OUTCOMES:
            self._incomplete(f"{case.id} has a second or unknown outcome")
            return
        case.ended, case.outcome = True, event["outcome"]
        case.message, case.output = event.get("message", ""), event.get("output", "")
        case.attempts += event.get("attempts", 1) - 1
        for name in _MEASURES:
            setattr(case, name, event.get(name, 0))
        if "counters" in event:
            self._counters[event["worker"]] = event["counters"]

    def _on_teardown(self, event: Event) -> None:
        case = self.run.cases[event["case"]]
        case.outcome = case.outcome if case.is_bad else "error"
        case.message = f"{case.message}\n\n{event['message']}".strip()

    def _on_recheck(self, event: Event) -> None:
        case = self.run.cases[event["case"]]
        if event["outcome"] == "passed" and case.worker is not None:
            sequence = self.run.sequences[case.worker]
            case.ran_after = sequence[: sequence.index(case.id)]

    def _on_build(self, event: Event) -> None:
        self.run.builds.append(event)
        if case := self._running.get(event["worker"]):
            case.built_bytes += event["bytes"]

    def _on_sample(self, event: Event) -> None:
        self.run.samples.append((event["at"], event["bytes"]))
        self.run.peak_bytes = max(self.run.peak_bytes, event["bytes"])

    def _on_worker(self, event: Event) -> None:
        self.run.worker_changes.append(event)

    def _on_breach(self, event: Event) -> None:
        self.run.breaches.append(event)

    def _on_leaks(self, event: Event) -> None:
        self.run.leaks = event

    def _on_audit(self, event: Event) -> None:
        self.run.audit = event["plugins"]

    def _on_conclusion(self, event: Event) -> None:
        self.run.conclusion = event

    def _on_note(self, event: Event) -> None:
        self.run.notes.append(event["text"])

    def _on_problem(self, event: Event) -> None:
        self.run.problems.append(Problem(Exit(event["status"]), event["text"], event["detail"]))

    def _on_finish(self, event: Event) -> None:
        self.run.finish = event
        self.run.peak_bytes = max(self.run.peak_bytes, event["peak_bytes"])
        self.run.cpu_seconds = event["cpu_seconds"]
        if event["interrupted"]:
            self.run.problems.append(Problem(Exit.INCOMPLETE, "the run was interrupted"))

    def _conclude(self) -> None:
        run = self.run
        for counters in self._counters.values():
            run.counters.update(counters)
        if run.finish is None:
            self._incomplete("the journal is cut off: the run was killed before it could finish")
        if not run.manifest:
            # pytest never said what these files hold, so each stands for its own tests.
            for path, index, line, *_ in run.header["entries"]:
                if index is None:
                    self._add(path, path, None, line, "")
        if run.setup.mode == "leaks" and run.leaks is None and not run.problems:
            self._incomplete("the leak checks did not finish")
        for case in run.cases.values():
            if not case.ended and case.attempts:
                case.message = "it had started when the run ended"
        if survivors := run.counters["survivors"]:
            run.notes.append(
                f"{counted(survivors, 'evicted system')} stayed alive after eviction. "
                "`lowtide leaks` names the holder."
            )
