"""A worker's life: collect the files and run the cases that the supervisor names, one by one."""

import contextlib
import faulthandler
import functools
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import pytest
from msgspec.structs import replace

from lowtide.core.config.errors import Exit
from lowtide.core.plan.batch import YAML_SUFFIXES, CaseId
from lowtide.core.plan.casefile import text_of_case
from lowtide.core.protocol import messages
from lowtide.core.protocol.messages import CacheCounts, FileCollected, Result, RunCase
from lowtide.core.results.events import Problem
from lowtide.core.results.model import RED
from lowtide.core.worker import internals
from lowtide.core.worker.causes import with_traceback
from lowtide.core.worker.collection import Collection, DiffersError
from lowtide.core.worker.probe import Probe, ProbeContext, load_probe


def dump_stacks_to(log: int) -> None:
    # The descriptor is our own, so that pytest's capture cannot swallow a stack.
    faulthandler.enable(log)
    faulthandler.register(messages.STACK_SIGNAL, log)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError):
            stream.flush()


class Server:
    """Answers each `Collect` with one `FileCollected`, and each `RunCase` with one `Result`."""

    def __init__(
        self,
        context: ProbeContext,
        collection: Collection,
        probes: Sequence[Probe],
        counts: Callable[[], CacheCounts],
    ) -> None:
        self._context = context
        self._session = context.session
        self._channel = context.runner.channel
        self._collection = collection
        self._probes = probes
        self._of_the_trial: str | None = None
        """The probe that has taken the place of the run's, which is empty if the trial has none."""
        self._load_probe = functools.cache(lambda name: load_probe(name, context.job))
        self._counts = counts

    def serve(self) -> None:
        self._channel.send(messages.Idle(os.getpid()))
        while isinstance(message := self._channel.receive(), messages.Collect | RunCase):
            try:
                answer = (
                    self._run(message) if isinstance(message, RunCase) else self._open(message.path)
                )
            except BaseException as error:
                self._abandon(error)
            if request := internals.take_stop_request(self._session):
                text = f"a plugin or conftest stopped pytest: {request}"
                self._context.log(Problem(Exit.FAILED, text))
            self._context.country.save_the_cache(self._channel)
            self._channel.send(answer)
        self._tear_down()
        for probe in self._probes:
            probe.finish()
        self._context.observer.stop()

    def _switch(self, *, to_cases: bool) -> None:
        country = self._context.country
        if country.has_shortcuts and country.has_shortcuts_on != to_cases:
            # The observer's patches lie on top of the shortcuts', and so must come off first.
            self._context.observer.stop()
            country.use_shortcuts(on=to_cases)

    def _open(self, path: str) -> FileCollected:
        if not self._collection.is_open(path):
            self._switch(to_cases=path.endswith(YAML_SUFFIXES))
        report = self._collection.open(self._session, path)
        for probe in self._probes:
            probe.seen()
        given = self._context.runner.take_warnings()
        return replace(report, warnings=given) if given else report

    def _hand_over(self, name: str) -> None:
        """Put a trial's probe in the place of the others. Such a worker gives no more verdicts."""
        context, plugins = self._context, self._session.config.pluginmanager
        for probe in (each for each in self._probes if not each.stays_in_every_trial):
            context.observer.unsubscribe(probe)
            if plugins.is_registered(probe):
                plugins.unregister(probe)
            probe.stand_down()
        self._probes = [each for each in self._probes if each.stays_in_every_trial]
        self._of_the_trial = name
        if name:
            self._probes.append(probe := self._load_probe(name))
            probe.loaded(context)

    def _run(self, message: RunCase) -> Result:
        if message.is_an_experiment and (message.probe or "") != self._of_the_trial:
            self._hand_over(message.probe or "")
        self._context.editor.edits = () if message.probe else message.edits
        if message.in_place_of:
            self._collection.take_in(self._session, message.path, message.in_place_of)
        try:
            problems = self._open(message.path).problems
            item = self._collection.item_for(message)
        except DiffersError as error:
            return Result.of("not_run", str(error))
        if item is None:
            _, outcome, text, cause = (
                problems[0] if problems else ("", "not_run", "it is not there", None)
            )
            return Result.of(outcome, text, cause=cause)
        self._tear_down(but_for=item)
        following = message.following and self._collection.following(*message.following)
        self._switch(to_cases=(is_case := self._context.engine.is_case(item)))
        self._context.observer.start(is_case=is_case)
        for probe in self._probes:
            probe.case_starting(message, item)
        with contextlib.ExitStack() as watched:
            for probe in self._probes:
                watched.enter_context(probe.watching(message.case, item))
            result = self._context.runner.run(item, following)
        for probe in self._probes:
            probe.case_ended(message)
            probe.seen()
        index = CaseId.parse(message.case).within
        if result.end.outcome in RED and isinstance(index, int):
            result.end.yaml = text_of_case(
                Path(message.path) if message.in_place_of else item.path, index
            )
        if any(counts := self._counts()):
            result.end.counters = counts._asdict()
        return result

    def _abandon(self, error: BaseException) -> None:
        """End this process after pytest.exit, an interrupt or a broken hook."""
        runner = self._context.runner
        result = runner.verdict() if runner.has_failed else None
        self._channel.send(messages.Abandoned(with_traceback(error), result))
        for probe in self._probes:
            probe.close()
        os._exit(1)

    def _tear_down(self, but_for: pytest.Item | None = None) -> None:
        """Finish the fixtures that were kept for a case that this worker will not run after all."""
        try:
            internals.tear_down(self._session, but_for)
        except BaseException as error:
            text = f"Error in teardown:\n{with_traceback(error)}"
            self._channel.send(messages.TeardownFailed(text))
