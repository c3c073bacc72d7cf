"""The runs of one command, made in sequence, each with a journal of its own."""

import functools
import os
import resource
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO

from msgspec.structs import replace as replace_fields

from lowtide.core.config.errors import Exit
from lowtide.core.config.git import ask_git
from lowtide.core.config.quantities import cache_label
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.config.secrets import Secrets, without_secrets
from lowtide.core.config.setup import Setup
from lowtide.core.config.text import some_of
from lowtide.core.plan.batch import Batch
from lowtide.core.process.logs import Log
from lowtide.core.process.meters import system_meter
from lowtide.core.process.process_tree import Interrupts
from lowtide.core.process.watchdog import Watchdog
from lowtide.core.results import events, gate
from lowtide.core.results.events import Event, Header
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.journal import Journal, Listener, drop_torn_line, name_of_spool
from lowtide.core.results.model import FINE, Run
from lowtide.core.run import provenance
from lowtide.core.run.loan import Loan
from lowtide.core.run.rechecks import look_into_failures
from lowtide.core.run.side import Side
from lowtide.core.run.spec import RunSpec


class CommandRuns:
    """Makes the runs of one command, and keeps their journals.

    Earlier results in the folder give way only once a case of this command has started.
    """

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
        self.listener = listener
        self._max_failures = max_failures
        self._limits = limits
        self.has_limits = limits not in (None, events.Gate())
        self._failures = 0
        self._batch = ""
        self._elapsed = 0.0
        self._refusals: dict[str, events.Problem] = {}
        """Why a batch could not be loaded, so that its other runs need not try again."""
        self._secrets = Secrets(os.environ)
        self._machine = provenance.describe_machine()

    @property
    def journals(self) -> list[Path]:
        return [self.out.place(name) for name in self._names]

    def run_all(self, specs: Sequence[RunSpec], scratch: Path | None = None) -> None:
        for spec in specs:
            if spec.resumed and spec.resumed.is_complete:
                self._keep(spec, spec.resumed)
            elif not self.interrupts.received:
                with self.side(spec, scratch) as side:
                    self.run(side)

    @contextmanager
    def side(self, spec: RunSpec, scratch: Path | None = None) -> Iterator[Side]:
        """Get a side ready, with a country that is borrowed if that can be had."""
        with closing(Loan()) as loan, scratch_folder() as own_scratch:
            # A run that is held to limits must have the costs of a run by itself.
            if not self.has_limits:
                loan.ask(spec, lambda: self.interrupts.received)
            if loan.hash_seed is not None:
                spec = replace(spec, setup=spec.setup.changed(hash_seed=loan.hash_seed))
            self._secrets.add(spec.plan.batch.env)
            folder = scratch or own_scratch
            side = Side(spec, folder, self.interrupts, self.listener, self._secrets, loan)
            with closing(side):
                if spec.recording:
                    side.selector = spec.recording.start(spec, self._machine, str(folder))
                yield side

    def run(self, side: Side, *, keeps_country: bool = False) -> Path:
        """Run a side's batch for its verdict, and return the journal."""
        spec, loan = side.spec, side.loan
        with self._resumed(spec, spec.resumed) if spec.resumed else self._begun(spec) as journal:
            if note := loan.note():
                journal.write(note)
            if refusal := self._refusals.get(spec.plan.batch.name):
                journal.write(refusal)
            if reason := self._reason_to_halt():
                journal.write(events.Halted(reason))
            # The first shard always asks pytest, which may find tests that no plan foresaw.
            is_empty = not spec.shard.entries and (spec.shard.number > 1 or spec.is_narrowed)
            # Selected cases are divided afresh, so even an empty shard may get some.
            if refusal or reason or (is_empty and not spec.selects):
                self.finish(journal, None, 0.0)
            else:
                try:
                    self._supervise(
                        side, journal, keeps_country=keeps_country and not self.has_limits
                    )
                finally:
                    side.leave_the_journal()
        return self.journals[-1]

    def header(self, batch: Batch, setup: Setup, **more: Any) -> Header:
        """Make the header of this command's next run."""
        self._secrets.add(batch.env)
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
    def journal(self, header: Header) -> Iterator[Journal]:
        path = self.next_journal(header)
        with closing(Journal(path, self._secrets, self.listener, self._watch)) as journal:
            self._batch = header.batch.name
            journal.write(header)
            yield journal

    def next_journal(self, header: Header) -> Path:
        self._names.append(_journal_name(header))
        return self.out.claim(self._names[-1])

    def new_log(self, suffix: str = "") -> Log:
        """Make a log for the current run."""
        return Log(self.out.claim(f"logs/{Path(self._names[-1]).stem}{suffix}.log"), self._secrets)

    def append(self, event: Event, position: int = -1) -> None:
        """Add to a finished journal. What concerns the whole command goes into the last."""
        path = self.journals[position]
        with closing(Journal(path, self._secrets, elapsed=self._elapsed)) as journal:
            journal.write(event)

    def finish(self, journal: Journal, watchdog: Watchdog | None, cpu_seconds: float) -> None:
        if watchdog:
            watchdog.sample()
        peak = watchdog.peak if watchdog else 0
        journal.write(events.Finish(peak, round(cpu_seconds, 2), self.interrupts.received))

    def _keep(self, spec: RunSpec, run: Run) -> None:
        if run.last(events.Interrupted):
            # Its command was interrupted after it, and that is now over.
            with self._resumed(spec, run, quiet=True) as journal:
                self.finish(journal, None, 0.0)
        else:
            self._id, self._elapsed = run.header.series, run.wall_seconds
            self._names.append(_journal_name(run.header))
            self.out.claim(self._names[-1], keep=True)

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
    def _begun(self, spec: RunSpec) -> Iterator[Journal]:
        plan, shard = spec.plan, spec.shard
        header = self.header(
            plan.batch,
            spec.setup,
            plan=events.PlanMark(plan.digest, len(plan.entries)),
            shard=events.ShardMark(shard.number, shard.count, shard.split),
            entries=[events.PlannedRow(e.path, e.index, e.line, e.name) for e in shard.entries],
            engine=plan.engine,
            targets=plan.target_names,
            verifies=spec.verifies,
            replays=spec.replayed is not None,
            part=spec.part,
            is_repeatable=spec.is_repeatable,
            words=None if spec.argv is None else list(spec.argv),
            commit=ask_git(plan.batch.folder, "rev-parse", "HEAD"),
            rerun={k: list(v) for k, v in spec.python_tests.items()} if spec.is_narrowed else None,
        )
        with self.journal(header) as journal:
            header.entries = []
            journal.write(events.SourceDigests(spec.sources.digests, dict(plan.contents)))
            if shard.number == 1:
                for text in plan.warnings:
                    journal.write(events.Note(text))
            self._note_limits(journal)
            yield journal

    def _note_limits(self, journal: Journal) -> None:
        """Write the limits at the start too, so that a resumed run keeps them."""
        if self._limits and self.has_limits:
            journal.write(gate.for_the_journal(replace_fields(self._limits), []))

    @contextmanager
    def _resumed(self, spec: RunSpec, run: Run, *, quiet: bool = False) -> Iterator[Journal]:
        self._id, self._batch = run.header.series, run.batch
        self._secrets.add(spec.plan.batch.env)
        self._names.append(_journal_name(run.header))
        drop_torn_line(path := self.out.claim(self._names[-1], keep=True))
        listeners = [self._watch] if quiet else [self.listener, self._watch]
        with closing(Journal(path, self._secrets, *listeners, elapsed=run.wall_seconds)) as journal:
            waiting = [
                case for case in run.cases.values() if not case.ended and case.id not in run.pending
            ]
            journal.write(events.Resumed(spec.setup, run.batch, len(waiting)))
            self._note_limits(journal)
            yield journal

    def _supervise(self, side: Side, journal: Journal, *, keeps_country: bool) -> None:
        started, spec, supervisor = _own_cpu_seconds(), side.spec, side.supervisor
        side.pool.new_log, supervisor.write = lambda n: self.new_log(f"-{n}"), journal.write
        with ExitStack() as opened:
            spool = functools.cache(lambda: opened.enter_context(self._open_spool()))
            supervisor.run_the_batch(
                self._reason_to_halt,
                lambda line: spool().write(self._secrets.hide(line.decode()).encode()),
                keeps_country=keeps_country,
            )
        look_into_failures(side, journal.write)
        if not keeps_country:
            supervisor.close()
        if not (keeps_country and supervisor.is_going_well):
            side.pool.empty()
        edited = [] if self.interrupts.received else spec.sources.edited()
        if edited:
            text = f"{some_of(edited)} changed during the run"
            is_part = spec.shard.count > 1
            journal.write(
                events.Problem(Exit.INCOMPLETE, text) if is_part else events.Note(f"{text}.")
            )
        is_worth_keeping = not (self.interrupts.received or spec.setup.only_selects or edited)
        if side.selector and is_worth_keeping and supervisor.ready:
            is_part = bool(spec.part or spec.shard.count > 1 or not supervisor.is_going_well)
            for event in side.selector.finish(self.out, self.journals[-1], is_part=is_part):
                journal.write(event)
        # As with memory, our own cost counts where we are the way that the suite is run.
        own = _own_cpu_seconds() - started if not spec.setup.is_a_measurement else 0.0
        self.finish(journal, supervisor.watchdog, side.pool.cpu_seconds + own)

    def _open_spool(self) -> BinaryIO:
        path = self.out.claim(name_of_spool(self._names[-1]), keep=True)
        path.touch()
        drop_torn_line(path)
        return path.open("ab", buffering=0)


def _journal_name(header: Header) -> str:
    size = cache_label(header.setup.reform_cache_size)
    stem = OutFolder.stem(header.position, header.batch.name, header.setup.mode, size)
    return f"journals/{stem}.jsonl"


def _own_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_utime + usage.ru_stime
