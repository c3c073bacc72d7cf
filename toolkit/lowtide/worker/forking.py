"""The warm parent: fork a worker on request, and report each one's end."""

import contextlib
import os
import select
import signal
import socket
import threading
import traceback
import warnings
from collections.abc import Callable
from typing import Any

import pytest

from lowtide.channel import Channel

_REAP_INTERVAL = 0.02
_set_aside: list[object] = []


def obstacle(config: pytest.Config) -> str | None:
    """Why forked workers might give another verdict than one ordinary process, if they might."""
    for hook in config.hook.pytest_sessionfinish.get_hookimpls():
        if os.path.basename(hook.plugin_name) == "conftest.py":
            return "a conftest defines pytest_sessionfinish, which must see the tests that ran"
    if config.getoption("fail_on_flaky", False):
        return "--fail-on-flaky must see the tests that ran"
    for thread in threading.enumerate():
        target = getattr(getattr(thread, "_target", None), "__module__", "")
        # That plugin's thread only waits for xdist workers, of which there are none.
        if thread is not threading.main_thread() and target != "pytest_rerunfailures":
            return f"the thread {thread.name!r} is running, and a fork would not have it"
    return None


def serve_forks(
    session: pytest.Session, channel: Channel, work: Callable[[Channel, str], None]
) -> None:
    if factory := getattr(session.config, "_tmp_path_factory", None):
        # Settled once, or each worker would clear the folder that the others are using.
        factory.getbasetemp()
    capture: Any = session.config.pluginmanager.get_plugin("capturemanager")
    children: dict[int, int] = {}
    while not channel.closed:
        select.select([channel.socket], [], [], _REAP_INTERVAL if children else None)
        for message in channel.drain():
            if message["kind"] == "stop":
                return
            with (
                socket.socket(fileno=channel.descriptors.popleft()) as end,
                warnings.catch_warnings(),
            ):
                warnings.simplefilter("ignore", DeprecationWarning)
                pid = os.fork()
                descriptor = end.detach() if pid == 0 else -1
            if pid == 0:
                for other in (channel.socket.detach(), *channel.descriptors):
                    os.close(other)
                _become_worker(descriptor, message["log"], capture, work)
            children[pid] = message["worker"]
        for pid in list(children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
                channel.send(
                    "reaped", worker=children.pop(pid), code=os.waitstatus_to_exitcode(status)
                )


def _become_worker(
    descriptor: int, log: str, capture: Any, work: Callable[[Channel, str], None]
) -> None:
    status = 1
    try:
        os.setpgid(0, 0)
        # The parent's capture files are shared by every fork, offsets and all. Stopping that
        # capture would read them, so it is only set aside.
        if capture:
            capture.suspend_global_capture(in_=True)
            _set_aside.append(capture._global_capturing)
            capture._global_capturing = None
        with open(log, "ab") as file:
            os.dup2(file.fileno(), 1)
            os.dup2(file.fileno(), 2)
        if capture:
            capture.start_global_capturing()
            capture.suspend_global_capture()
        work(Channel(socket.socket(fileno=descriptor)), log)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # pytest's session belongs to the parent, which alone may finish it.
        os._exit(status)
