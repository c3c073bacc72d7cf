"""The runs of one command, made in sequence, each with a journal of its own."""

import os
import resource
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec.structs import replace as replace_fields

from lowtide.config.errors import Exit
from lowtide.config.quantities import cache_label
from lowtide.config.secrets import without_secrets
from lowtide.config.setup import Setup
from lowtide.config.text import some_of
from lowtide.plan.batch import YAML_SUFFIXES, Batch, line_of
from lowtide.plan.sources import commit_of
from lowtide.process.interrupts import Interrupts
from lowtide.process.meters import system_meter
from lowtide.process.watchdog import Watchdog
from lowtide.protocol.messages import Job
from lowtide.results import events, gate, verdict_inputs
from lowtide.results.events import Event, Header
from lowtide.results.folder import OutFolder, record_name
from lowtide.results.journal import Journal, Listener, drop_torn_line
from lowtide.results.model import FINE, RED, Run
from lowtide.run import provenance
from lowtide.run.blame import Search
from lowtide.run.lanes import Task
from lowtide.run.manifest import Manifest
from lowtide.run.order import Order
from lowtide.run.pool import Pool
from lowtide.run.supervisor import Supervisor

# These keep a broken suite from taking hours: how many failures are rerun alone, and how many of
# those that then pass are traced to their cause. Without forks, each replay loads the country.
_RECHECKS = {True: (200, 10), False: (20, 1)}
_LEAST_REPLAY_SECONDS = 300.0


class Series:
    """Earlier results in the folder give way only once a case of this series has started."""

    def __init__(
        self,
        out: OutFolder,
        planned_runs: int,
        interrupts: Interrupts,
        listener: Listener,
        max_failures: int | None = None,
        limits: events.Gate | None = None,
    ) -> None:
        self.out = out
        self.interrupts = interrupts
        self._names: list[str] = []
        self._id = uuid.uuid4().hex
        self._planned_runs = planned_runs
        self._listener = listener
        self._max_failures = max_failures
        self._limits = limits
        self._failures = 0
        self._batch = ""
        self._elapsed = 0.0
        self._refusals: dict[str, events.Problem] = {}
        """Why a batch could not be loaded, so that its other runs need not try again."""
        self._machine = provenance.describe_machine()

    @property
    def journals(self) -> list[Path]:
        return [self.out.place(name) for name in self._names]

    def run_all(self, orders: Sequence[Order], scratch: str | None = None) -> None:
        for order in orders:
            if not self.interrupts.received:
                self.run(order, scratch)

    def run(self, order: Order, scratch: str | None = None) -> None:
        if order.resumed and order.resumed.is_complete:
            # Its command may have been interrupted after it, and that is now over.
            with self._resumed(order, order.resumed, quiet=True) as journal:
                self.finish(journal, None, 0.0)
            return
        with (
            self._resumed(order, order.resumed) if order.resumed else self._begun(order) as journal
        ):
            if refusal := self._refusals.get(order.plan.batch.name):
                journal.write(refusal)
            if reason := self._reason_to_halt():
                journal.write(events.Halted(reason))
            # The first shard always asks pytest, which may find tests that no plan foresaw.
            is_empty = not order.shard.entries and (
                order.shard.number > 1 or order.rerun is not None
            )
            # Selected cases are divided afresh, so even an empty shard may get some.
            if refusal or reason or (is_empty and not order.earlier):
                self.finish(journal, None, 0.0)
                return
            with tempfile.TemporaryDirectory(prefix="lowtide-") as own_scratch:
                self._supervise(order, journal, scratch or own_scratch)

    def header(self, batch: Batch, setup: Setup, **more: Any) -> Header:
        """For the next run of this series."""
        return Header(
            events.FORMAT,
            self._id,
            self._planned_runs,
            len(self._names) + 1,
            datetime.now(UTC).isoformat(timespec="seconds"),
            replace(batch, env=without_secrets(batch.env)),
            setup,
            system_meter().metric(),
            self._machine,
            attempt=provenance.workflow_attempt(),
            concludes=True,
            **more,
        )

    @contextmanager
    def journal(self, header: Header, *, quiet: bool = False) -> Iterator[Journal]:
        listeners = [self._watch] if quiet else [self._listener, self._watch]
        with closing(Journal(self.next_journal(header), *listeners)) as journal:
            self._batch = header.batch.name
            journal.write(header)
            yield journal

    def next_journal(self, header: Header) -> Path:
        self._names.append(_journal_name(header))
        return self.out.claim(self._names[-1])

    def new_log(self, suffix: str = "") -> Path:
        """For the run that is being made."""
        return self.out.claim(f"logs/{Path(self._names[-1]).stem}{suffix}.log")

    def append(self, event: Event) -> None:
        """Add something that concerns the whole series to its last journal."""
        with closing(Journal(self.journals[-1], elapsed=self._elapsed)) as journal:
            journal.write(event)

    def finish(self, journal: Journal, watchdog: Watchdog | None, cpu_seconds: float) -> None:
        if watchdog:
            watchdog.sample()
        peak = watchdog.peak if watchdog else 0
        journal.write(events.Finish(peak, round(cpu_seconds, 2), self.interrupts.received))

    def _watch(self, event: Event) -> None:
        self._elapsed = event.at or 0.0
        if isinstance(event, events.Start):
            self.out.commit()
        elif isinstance(event, events.End):
            self._failures += event.outcome not in FINE
        elif isinstance(event, events.Problem) and event.status == Exit.USAGE:
            self._refusals[self._batch] = event

    def _reason_to_halt(self) -> str | None:
        most = self._max_failures
        return f"--maxfail {most}" if most and self._failures >= most else None

    @contextmanager
    def _begun(self, order: Order) -> Iterator[Journal]:
        plan, shard = order.plan, order.shard
        header = self.header(
            plan.batch,
            order.setup,
            plan=events.PlanMark(plan.digest, len(plan.entries)),
            shard=events.ShardMark(shard.number, shard.count, shard.split),
            entries=[events.Planned(e.path, e.index, e.line, e.name) for e in shard.entries],
            engine=plan.engine,
            targets=plan.target_names,
            verifies=order.verifies,
            replays=order.replayed is not None,
            part=order.part,
            words=None if order.words is None else list(order.words),
            commit=commit_of(plan.batch.folder),
            rerun=None if order.rerun is None else {k: list(v) for k, v in order.rerun.items()},
        )
        with self.journal(header) as journal:
            header.entries = []
            journal.write(events.Sources(order.sources.digests, dict(plan.contents)))
            for text in plan.warnings if shard.number == 1 else ():
                journal.write(events.Note(text))
            self._note_limits(journal)
            yield journal

    def _note_limits(self, journal: Journal) -> None:
        """At the start too, so that a run which is killed and resumed is still held to them."""
        if self._limits and self._limits != events.Gate():
            journal.write(gate.for_the_journal(replace_fields(self._limits), []))

    @contextmanager
    def _resumed(self, order: Order, run: Run, *, quiet: bool = False) -> Iterator[Journal]:
        self._id, self._batch = run.header.series, run.batch
        self._names.append(_journal_name(run.header))
        drop_torn_line(path := self.out.claim(self._names[-1], keep=True))
        listeners = [self._watch] if quiet else [self._listener, self._watch]
        with closing(Journal(path, *listeners, elapsed=run.wall_seconds)) as journal:
            waiting = [
                case for case in run.cases.values() if not case.ended and case.id not in run.pending
            ]
            journal.write(events.Resumed(order.setup, run.batch, len(waiting)))
            self._note_limits(journal)
            yield journal

    def _supervise(self, order: Order, journal: Journal, scratch: str) -> None:
        started = _own_cpu_seconds()
        first = order.resumed.workers_used if order.resumed else 0
        pool = Pool(
            job_for(order, scratch), _environment(order), lambda n: self.new_log(f"-{n}"), first
        )
        selector = None
        if "reads" in order.setup.probes:
            # Late, because numpy would only add to the peak of a run that records nothing.
            from lowtide.selection.selector import Selector

            selector = Selector(
                order.plan,
                order.sources,
                verdict_inputs.for_selection(order.plan, order.setup, self._machine),
                order.earlier,
                order.affected_ignore,
                scratch,
                is_filtered=bool(order.setup.keyword),
            )
        with closing(pool):
            manifest = (
                Manifest(order, journal, selector.select) if selector else Manifest(order, journal)
            )
            supervisor = Supervisor(pool, manifest, journal, self.interrupts, self._reason_to_halt)
            supervisor.run_the_batch()
            if not order.setup.pdb:
                _explain_failures(supervisor, journal)
            supervisor.close()
        if not self.interrupts.received and (edited := order.sources.edited()):
            text = f"{some_of(edited)} changed during the run"
            is_part = order.shard.count > 1
            journal.write(
                events.Problem(Exit.INCOMPLETE, text) if is_part else events.Note(f"{text}.")
            )
        is_worth_keeping = not (
            self.interrupts.received or order.setup.only_selects or order.sources.edited()
        )
        if selector and is_worth_keeping and (record := selector.record(self.journals[-1])):
            self.out.write(record_name(order.plan.batch.name), record.to_bytes())
        elif selector and selector.trouble and supervisor.has_loaded:
            journal.write(events.Note(f"no record was made: {selector.trouble}.", urgent=True))
        # As with memory, our own cost counts where we are the way that the suite is run.
        own = _own_cpu_seconds() - started if order.setup.elastic else 0.0
        self.finish(journal, supervisor.watchdog, pool.cpu_seconds + own)


def _explain_failures(supervisor: Supervisor, journal: Journal) -> None:
    """Rerun each failure alone, and find out why those that then pass did not before."""
    failures = [(supervisor.sequences[worker], at) for worker, at in supervisor.failures if at]
    if not failures or not supervisor.is_sound:
        return
    journal.write(events.Phase("rerunning failures"))
    most_rerun, most_traced = _RECHECKS[supervisor.can_fork]
    if len(failures) > most_rerun:
        journal.write(events.Note(f"only the first {most_rerun} failures were rerun alone."))
    outcomes = supervisor.replay([[sequence[at]] for sequence, at in failures[:most_rerun]])
    victims = []
    for (sequence, at), alone in zip(failures, outcomes, strict=False):
        for outcome in alone:
            journal.write(events.Recheck(sequence[at].id, outcome, counts=True))
            victims += [(sequence, at)] if outcome == "passed" else []

    def fails(tasks: Sequence[Task]) -> list[bool] | None:
        (outcomes,) = supervisor.replay([tasks])
        failed = [outcome in RED for outcome in outcomes if outcome in (*RED, *FINE)]
        return failed if len(failed) == len(tasks) else None

    seconds = sum(task.seconds for sequence in supervisor.sequences.values() for task in sequence)
    suspects = [[task] for task in supervisor.polluters]
    search = Search(fails, max(seconds / 2, _LEAST_REPLAY_SECONDS), suspects)
    for rank, (sequence, at) in enumerate(victims):
        if rank < most_traced:
            journal.write(search.explain(sequence[at], sequence[:at]))
        else:
            journal.write(
                events.Blame(sequence[at].id, 1, bound=f"{most_traced} searches in one run")
            )


def _journal_name(header: Header) -> str:
    size = cache_label(header.setup.reform_cache_size)
    stem = OutFolder.stem(header.position, header.batch.name, header.setup.mode, size)
    return f"journals/{stem}.jsonl"


def job_for(order: Order, scratch: str) -> Job:
    plan = order.plan
    arguments = dict.fromkeys(
        f"{target.path}{target.suffix}"
        if target.selector
        and target.path.suffix not in YAML_SUFFIXES
        and line_of(target.selector) is None
        else str(target.path)
        for target in plan.targets
    )
    cases = (entry for entry in order.shard.entries if entry.is_case and not entry.error)
    return Job(
        order.setup,
        plan.batch,
        plan.engine,
        plan.layout,
        list(arguments),
        unreadable=[entry.path for entry in plan.entries if entry.error],
        has_plain_cases=any(not (entry.key or entry.uncached) for entry in cases),
        scratch=scratch,
    )


def _environment(order: Order) -> dict[str, str]:
    # Native thread pools do not survive a fork, and several workers would only fight over cores.
    threads = ("OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OMP_NUM_THREADS")
    return {
        **(dict.fromkeys(threads, "1") if order.setup.elastic else {}),
        **os.environ,
        "PYTHONHASHSEED": str(order.setup.hash_seed),
        # The engines open test files in the locale's encoding.
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        **order.plan.batch.env,
    }


def _own_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime
