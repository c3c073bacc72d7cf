"""The parent process: fork a worker on request, and report each one's end."""

import contextlib
import os
import select
import signal
import socket
import traceback
import warnings
from collections.abc import Callable

import pytest

from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Fork, Reaped
from lowtide.core.worker import internals

_REAP_INTERVAL = 0.01

Work = Callable[[Channel, int], None]
"""A worker's whole life, given its channel and the descriptor of its log."""


def serve_forks(config: pytest.Config, channel: Channel, first: Fork, work: Work) -> None:
    internals.before_forking(config)
    children = {_fork(config, channel, work): first.worker}
    while not channel.closed:
        for message in channel.drain():
            if not isinstance(message, Fork):
                return
            children[_fork(config, channel, work)] = message.worker
        for pid in list(children):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with contextlib.suppress(OSError):
                    os.killpg(pid, signal.SIGKILL)
                channel.send(Reaped(children.pop(pid), os.waitstatus_to_exitcode(status)))
        select.select([channel.socket], [], [], _REAP_INTERVAL if children else None)


def _fork(config: pytest.Config, channel: Channel, work: Work) -> int:
    end, log = channel.descriptors.popleft(), channel.descriptors.popleft()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        pid = os.fork()
    if pid:
        os.close(end)
        os.close(log)
        return pid
    status = 1
    try:
        for other in (channel.socket.detach(), *channel.descriptors):
            os.close(other)
        os.setpgid(0, 0)
        internals.after_forking(config, log)
        work(Channel(socket.socket(fileno=end)), log)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        # pytest's cleanups belong to the parent, which alone may run them.
        os._exit(status)
