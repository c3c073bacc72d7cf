"""A worker's life: run the cases that the supervisor names, one at a time."""

import faulthandler
import os
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import pytest

from lowtide.channel import Channel
from lowtide.worker import STACK_SIGNAL, coverage_data
from lowtide.worker.recorder import Recorder


def dump_stacks_to(log: str) -> None:
    # The descriptor is our own, so that pytest's capture cannot swallow a stack.
    descriptor = os.open(log, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(descriptor)
    faulthandler.register(STACK_SIGNAL, descriptor)


def serve_cases(
    session: pytest.Session,
    items: Mapping[str, pytest.Item],
    channel: Channel,
    recorder: Recorder,
    counters: Callable[[], dict[str, int]],
) -> None:
    channel.send("idle", pid=os.getpid())
    while (message := channel.receive()) and message["kind"] == "case":
        if message["case"] not in items:
            text = "this worker did not collect the case: collection differs between processes"
            channel.send("result", outcome="error", message=text)
            continue
        try:
            result = recorder.run(items[message["case"]], items.get(message["following"]))
        except BaseException:
            # pytest.exit, an interrupt or a broken hook: this session cannot be trusted again.
            channel.send("abandoned", message=traceback.format_exc(limit=-8))
            coverage_data.save()
            os._exit(1)
        _flush()
        channel.send("result", **result, counters=counters())
    if text := _tear_down(session):
        channel.send("teardown", message=text)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        if not stream.closed:
            stream.flush()


def _tear_down(session: Any) -> str:
    """Finish the fixtures that were kept for a case that this worker will not run after all."""
    try:
        session._setupstate.teardown_exact(None)
    except BaseException:
        return "Error in teardown:\n" + traceback.format_exc()
    return ""
