"""What watches cases from inside a worker. A run names its probes in `Setup.probes`.

Each is a module of this package with a function `create(job)`, which is called before the country
is imported.
"""

import importlib
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import pytest

from lowtide.engines.adapter import Engine
from lowtide.engines.observer import Observer
from lowtide.protocol.messages import Job, Message
from lowtide.worker.country import Country
from lowtide.worker.recorder import Recorder
from lowtide.worker.release import Release


@dataclass(frozen=True)
class Scene:
    """What a probe can look at."""

    engine: Engine
    observer: Observer
    country: Country
    session: pytest.Session
    recorder: Recorder
    release: Release | None
    """None where the engine's own cache is in use."""


class Probe:
    """Each step does nothing unless a probe overrides it. What a step returns is sent on."""

    def starting(self, observer: Observer) -> None:
        """The engine has been imported, and the country has not."""

    def collecting(self, name: str) -> AbstractContextManager[object]:
        """Surrounds the import of one file of Python tests. This can come before `loaded`."""
        return nullcontext()

    def loaded(self, scene: Scene) -> Iterable[Message]:
        """The country is ready, no case has run, and this process has not forked."""
        return ()

    def prepared(self) -> Iterable[Message]:
        """After `loaded`, once the system for the cases without a reform has been built."""
        return ()

    def watching(self, case: str, item: pytest.Item) -> AbstractContextManager[object]:
        """Surrounds one case, from its setup until everything has been taken back from it."""
        return nullcontext()

    def seen(self) -> Iterable[Message]:
        """After each case or file. It reaches the supervisor before the case's result."""
        return ()

    def finish(self) -> Iterable[Message]:
        """After a worker's last case."""
        return ()

    def close(self) -> None:
        """The process is about to exit, in good order or not."""


def load_probes(job: Job) -> list[Probe]:
    return [importlib.import_module(f"{__name__}.{name}").create(job) for name in job.setup.probes]
