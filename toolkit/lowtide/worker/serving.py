"""A worker's life: collect the files and run the cases that the supervisor names, one by one."""

import contextlib
import faulthandler
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence

import pytest
from msgspec.structs import replace

from lowtide.plan.batch import YAML_SUFFIXES
from lowtide.protocol import messages
from lowtide.protocol.messages import CacheCounts, Collected, Message, Result, RunCase
from lowtide.worker import internals
from lowtide.worker.collection import Collection, DiffersError
from lowtide.worker.probes import Probe, Scene


def dump_stacks_to(log: int) -> None:
    # The descriptor is our own, so that pytest's capture cannot swallow a stack.
    faulthandler.enable(log)
    faulthandler.register(messages.STACK_SIGNAL, log)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError):
            stream.flush()


class Server:
    """Answers each `Collect` with one `Collected`, and each `RunCase` with one `Result`."""

    def __init__(
        self,
        scene: Scene,
        collection: Collection,
        probes: Sequence[Probe],
        counts: Callable[[], CacheCounts],
    ) -> None:
        self._scene = scene
        self._session = scene.session
        self._channel = scene.recorder.channel
        self._collection = collection
        self._probes = probes
        self._counts = counts

    def serve(self) -> None:
        self._channel.send(messages.Idle(os.getpid()))
        while isinstance(order := self._channel.receive(), messages.Collect | RunCase):
            try:
                answer = self._run(order) if isinstance(order, RunCase) else self._open(order.path)
            except BaseException:
                self._abandon()
            if objection := internals.withdraw_objection(self._session):
                self._channel.send(messages.Objection(objection))
            self._channel.send(answer)
        self._tear_down()
        for probe in self._probes:
            self._send(probe.finish())
        self._scene.observer.stop()

    def _open(self, path: str) -> Collected:
        self._scene.country.use_shortcuts(on=path.endswith(YAML_SUFFIXES))
        report = self._collection.open(self._session, path)
        for probe in self._probes:
            self._send(probe.seen())
        given = self._scene.recorder.take_warnings()
        return replace(report, warnings=given) if given else report

    def _run(self, order: RunCase) -> Result:
        try:
            self._open(order.path)
            item = self._collection.item_for(order)
        except DiffersError as error:
            return Result("not_run", str(error))
        self._tear_down(but_for=item)
        following = order.following and self._collection.following(*order.following)
        self._scene.observer.start(is_case=self._scene.engine.is_case(item))
        with contextlib.ExitStack() as watched:
            for probe in self._probes:
                watched.enter_context(probe.watching(order.case, item))
            result = self._scene.recorder.run(item, following)
        for probe in self._probes:
            self._send(probe.seen())
        return replace(result, counts=self._counts())

    def _abandon(self) -> None:
        """After pytest.exit, an interrupt or a broken hook."""
        recorder = self._scene.recorder
        result = recorder.verdict() if recorder.has_failed else None
        self._channel.send(messages.Abandoned(traceback.format_exc(limit=-8), result))
        for probe in self._probes:
            probe.close()
        os._exit(1)

    def _tear_down(self, but_for: pytest.Item | None = None) -> None:
        """Finish the fixtures that were kept for a case that this worker will not run after all."""
        try:
            internals.tear_down(self._session, but_for)
        except BaseException:
            text = "Error in teardown:\n" + traceback.format_exc()
            self._channel.send(messages.TeardownFailed(text))

    def _send(self, found: Iterable[Message]) -> None:
        for message in found:
            self._channel.send(message)
