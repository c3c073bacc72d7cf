"""The runs of one command, made in sequence, each with a journal of its own."""

import json
import os
import resource
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from lowtide.errors import Exit
from lowtide.folder import OutFolder
from lowtide.job import Job, Setup
from lowtide.journal import Event, Journal
from lowtide.meters import system_meter
from lowtide.plan.batch import YAML_SUFFIXES, Batch
from lowtide.plan.census import Plan
from lowtide.plan.shards import Shard
from lowtide.quantities import cache_label
from lowtide.run import provenance
from lowtide.run.crew import Crew
from lowtide.run.interrupts import Interrupts
from lowtide.run.supervisor import Supervisor
from lowtide.run.watchdog import Watchdog


@dataclass(frozen=True)
class Order:
    """One batch, or one shard of it, under one setup."""

    plan: Plan
    shard: Shard
    setup: Setup
    replayed: Sequence[Sequence[str]] = ()
    """The cases that each worker ran, in order, in the run that is being replayed."""
    verifies: bool = False


class Series:
    def __init__(
        self,
        out: OutFolder,
        planned_runs: int,
        interrupts: Interrupts,
        listener: Callable[[Event], None],
    ) -> None:
        self.out = out
        self.interrupts = interrupts
        self.journals: list[Path] = []
        self._identity = {"series": uuid.uuid4().hex, "planned_runs": planned_runs}
        self._listener = listener
        self._refusals: dict[str, Event] = {}
        """Why a batch could not be loaded, so that its other runs need not try again."""
        self._machine = provenance.describe_machine()

    def run_all(self, orders: Sequence[Order], scratch: str | None = None) -> None:
        for order in orders:
            if not self.interrupts.received:
                self.run(order, scratch)

    def run(self, order: Order, scratch: str | None = None) -> None:
        plan, shard = order.plan, order.shard
        header = {
            "engine": plan.engine,
            "verifies": order.verifies,
            "targets": [
                plan.layout.name(target.path) + (f"::{target.selector}" if target.selector else "")
                for target in plan.targets
            ],
            "plan": {"digest": plan.digest, "entries": len(plan.entries)},
            "shard": {"number": shard.number, "count": shard.count, "split": shard.split},
            "entries": [[e.path, e.index, e.line, e.name] for e in shard.entries],
        }
        with self.journal(plan.batch, order.setup, **header) as (journal, stem):
            for entry in shard.entries:
                if entry.error:
                    journal.write("end", case=entry.id, outcome="error", message=entry.error)
            if refusal := self._refusals.get(plan.batch.name):
                journal.write("problem", **refusal)
            # The first shard always asks pytest, which may find tests that no plan foresaw.
            if refusal or (shard.number > 1 and not shard.entries):
                self.finish(journal, None, 0.0)
                return
            with tempfile.TemporaryDirectory(prefix="lowtide-") as own_scratch:
                self._supervise(order, journal, stem, scratch or own_scratch)

    def next_journal(self, batch: Batch, setup: Setup) -> tuple[Event, str, Path]:
        """The next run's place in this series, the stem of its files, and its empty journal."""
        position = len(self.journals) + 1
        stem = self.out.stem(position, batch.name, setup.mode, cache_label(setup.reform_cache_size))
        self.journals.append(self.out.claim(f"journals/{stem}.jsonl"))
        return {**self._identity, "position": position}, stem, self.journals[-1]

    @contextmanager
    def journal(self, batch: Batch, setup: Setup, **more: Any) -> Iterator[tuple[Journal, str]]:
        place, stem, path = self.next_journal(batch, setup)
        header = {
            **place,
            "started": datetime.now(UTC).isoformat(timespec="seconds"),
            "batch": asdict(replace(batch, env=provenance.without_secrets(batch.env))),
            "setup": asdict(setup),
            "metric": system_meter().METRIC,
            "machine": self._machine,
            "plan": {"digest": "", "entries": 0},
            "shard": {"number": 1, "count": 1, "split": ""},
            "entries": [],
        }

        def note_refusal(event: Event) -> None:
            if event["event"] == "problem" and event["status"] == Exit.USAGE:
                self._refusals[batch.name] = {
                    key: event[key] for key in ("status", "text", "detail")
                }

        with closing(Journal(path, header | more, self._listener, note_refusal)) as journal:
            yield journal, stem

    def append(self, kind: str, **fields: Any) -> None:
        """Add something that concerns the whole series to its last journal."""
        with self.journals[-1].open("a") as file:
            file.write(json.dumps({"event": kind, **fields}) + "\n")

    def finish(self, journal: Journal, watchdog: Watchdog | None, cpu_seconds: float) -> None:
        if watchdog:
            watchdog.sample()
        journal.write(
            "finish",
            peak_bytes=watchdog.peak if watchdog else 0,
            cpu_seconds=round(cpu_seconds, 2),
            interrupted=self.interrupts.received,
        )

    def _supervise(self, order: Order, journal: Journal, stem: str, scratch: str) -> None:
        started = _own_cpu_seconds()
        crew = Crew(_environment(order), lambda n: self.out.claim(f"logs/{stem}-{n}.log"))
        job = _job(order, scratch)
        supervisor = Supervisor(job, order.plan, order.shard, journal, crew, order.replayed)
        try:
            supervisor.run(self.interrupts)
        finally:
            crew.close()
        # As with memory, our own cost counts where we are the way that the suite is run.
        own = _own_cpu_seconds() - started if order.setup.mode == "run" else 0.0
        self.finish(journal, supervisor.watchdog, crew.cpu_seconds + own)


def _job(order: Order, scratch: str) -> Job:
    plan = order.plan
    wanted = {entry.path for entry in order.shard.entries if not entry.error}
    arguments = dict.fromkeys(
        f"{target.path}::{target.selector}"
        if target.selector and target.path.suffix not in YAML_SUFFIXES
        else str(target.path)
        for target in plan.targets
    )
    passed_over = [name for name in plan.files if name not in wanted]
    return Job(
        order.setup, plan.batch, plan.engine, plan.layout, [*arguments], passed_over, scratch
    )


def _environment(order: Order) -> dict[str, str]:
    # Native thread pools do not survive a fork, and several workers would only fight over cores.
    threads = ("OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OMP_NUM_THREADS")
    return {
        **(dict.fromkeys(threads, "1") if order.setup.mode == "run" else {}),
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
