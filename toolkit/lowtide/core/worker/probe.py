"""What watches cases from inside a worker. A run names its probes in `Setup.probes`.

Each is a module with a function `create(job)`, which is called before the country
is imported.
"""

import contextlib
import importlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import pytest

from lowtide.core.config.text import as_json
from lowtide.core.engines.adapter import Engine
from lowtide.core.engines.observer import Observer
from lowtide.core.engines.outputs import OutputCheck, check_each_output
from lowtide.core.engines.patching import Patches
from lowtide.core.protocol import messages
from lowtide.core.protocol.messages import Data, Job, Log, Message, RunCase
from lowtide.core.results.events import Event
from lowtide.core.worker.case_runner import CaseRunner
from lowtide.core.worker.country import Country
from lowtide.core.worker.live_code import Editor
from lowtide.core.worker.release import Release


@dataclass(frozen=True)
class ProbeContext:
    """What a probe can look at."""

    job: Job
    engine: Engine
    observer: Observer
    country: Country
    session: pytest.Session
    runner: CaseRunner
    release: Release | None
    """None where the engine's own cache is in use."""
    editor: Editor

    def log(self, event: Event) -> None:
        """Send an event to the journal. The supervisor fills in any `worker` field."""
        self.runner.channel.send(Log.of(event))

    def send(self, message: Message) -> None:
        """Answer a trial. Its caller finds the message in the case's `Tried`."""
        self.runner.channel.send(message)

    def store(self, topic: str, data: object) -> None:
        """Send data that is too bulky for the journal to the run's spool."""
        self.runner.channel.send(Data(topic, as_json(data)))


class Probe:
    """Watches cases from inside a worker. Each step does nothing unless a probe overrides it."""

    stays_in_every_trial = False
    """Whether it goes on when a trial brings a probe of its own."""

    def starting(self, observer: Observer) -> None:
        """Act once the engine has been imported, and before the country is."""

    def collecting(self, name: str) -> AbstractContextManager[object]:
        """Surround the import of one file of Python tests. This can come before `loaded`."""
        return nullcontext()

    def loaded(self, context: ProbeContext) -> None:
        """Act once the country is ready, before any case has run or this process has forked."""

    def prepared(self) -> None:
        """Act after `loaded`, once the system for the cases without a reform has been built."""

    def case_starting(self, request: RunCase, item: pytest.Item) -> None:
        """Act before any probe starts to watch a case."""

    def watching(self, case: str, item: pytest.Item) -> AbstractContextManager[object]:
        """Surround one case, from its setup until its simulation has been released."""
        return nullcontext()

    def case_ended(self, request: RunCase) -> None:
        """Act after a case. What this sends reaches the supervisor before the case's result."""

    def seen(self) -> None:
        """Act after each case or file.

        What this logs reaches the journal before the case's result.
        """

    def stand_down(self) -> None:
        """Stop watching, because a trial's probe takes over. Its hooks have been taken off."""

    def finish(self) -> None:
        """Act after a worker's last case."""

    def close(self) -> None:
        """Act as the process exits, whether in good order or not."""


def load_probe(name: str, job: Job) -> Probe:
    probe: Probe = importlib.import_module(name).create(job)
    return probe


class EachOutput(Probe):
    def __init__(self, job: messages.Job) -> None:
        self.job = job

    def loaded(self, context: ProbeContext) -> None:
        self.context = context

    @contextlib.contextmanager
    def watching(self, case: str, item: Any) -> Iterator[None]:
        with Patches() as patches:
            if self.context.engine.is_case(item):
                own_check = item.check_output
                patches.set(item, "check_output", lambda: self._check(case, item, own_check))
            yield

    def _check(self, case: str, item: Any, own_check: Any) -> None:
        # Another revision may lack an output's variable, and must still give the other outputs.
        on_error = self.output_raised if self.job.checkout else None
        checks = check_each_output(self.context.engine, item, own_check, on_error)
        for check in self.look_at(case, item, checks):
            if check.error:
                raise check.error

    def output_raised(self, keys: tuple[object, ...]) -> None:
        """Hear that an output could not be calculated on another revision."""

    def look_at(self, case: str, item: Any, checks: Iterator[OutputCheck]) -> list[OutputCheck]:
        """Return all the checks. Each output is calculated as it is taken from `checks`."""
        raise NotImplementedError
