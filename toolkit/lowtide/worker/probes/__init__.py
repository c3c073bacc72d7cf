"""What watches cases from inside a worker. A run names its probes in `Setup.probes`.

Each is a module of this package with a function `create(job)`, which is called before the country
is imported.
"""

import importlib
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import pytest

from lowtide.engines.adapter import Engine
from lowtide.engines.observer import Observer
from lowtide.protocol.messages import Job, Log, RunCase
from lowtide.results.events import Event
from lowtide.worker.case_runner import CaseRunner
from lowtide.worker.country import Country
from lowtide.worker.release import Release


@dataclass(frozen=True)
class ProbeContext:
    """What a probe can look at."""

    engine: Engine
    observer: Observer
    country: Country
    session: pytest.Session
    runner: CaseRunner
    release: Release | None
    """None where the engine's own cache is in use."""

    def log(self, event: Event) -> None:
        """The supervisor writes it to the journal, and fills in any `worker` field."""
        self.runner.channel.send(Log.of(event))


class Probe:
    """Each step does nothing unless a probe overrides it."""

    def starting(self, observer: Observer) -> None:
        """The engine has been imported, and the country has not."""

    def collecting(self, name: str) -> AbstractContextManager[object]:
        """Surrounds the import of one file of Python tests. This can come before `loaded`."""
        return nullcontext()

    def loaded(self, context: ProbeContext) -> None:
        """The country is ready, no case has run, and this process has not forked."""

    def prepared(self) -> None:
        """After `loaded`, once the system for the cases without a reform has been built."""

    def watching(self, case: str, item: pytest.Item) -> AbstractContextManager[object]:
        """Surrounds one case, from its setup until everything has been taken back from it."""
        return nullcontext()

    def case_ended(self, request: RunCase) -> None:
        """Act after a case. What this sends reaches the supervisor before the case's result."""

    def seen(self) -> None:
        """After each case or file. What it logs reaches the journal before the case's result."""

    def finish(self) -> None:
        """After a worker's last case."""

    def close(self) -> None:
        """The process is about to exit, in good order or not."""


def load_probes(job: Job) -> list[Probe]:
    return [importlib.import_module(f"{__name__}.{name}").create(job) for name in job.setup.probes]
