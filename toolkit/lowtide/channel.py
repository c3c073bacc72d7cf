"""JSON messages over a private socket, so that nothing a case prints can pass for one."""

import json
import os
import socket
from collections import deque
from typing import Any

Message = dict[str, Any]


class Channel:
    def __init__(self, end: socket.socket) -> None:
        end.set_inheritable(False)
        self.socket = end
        self.closed = False
        self.descriptors: deque[int] = deque()
        self._owner = os.getpid()
        self._partial = bytearray()
        self._inbox: deque[Message] = deque()

    def send(self, kind: str, descriptor: int | None = None, /, **fields: Any) -> None:
        if os.getpid() != self._owner:
            # A test forked, and its child has wandered back into our loop.
            os._exit(0)
        data = json.dumps({"kind": kind, **fields}).encode() + b"\n"
        try:
            sent = 0 if descriptor is None else socket.send_fds(self.socket, [data], [descriptor])
            self.socket.sendall(data[sent:])
        except ConnectionError:
            # The other end has died, which its reader or its keeper will notice.
            return

    def receive(self) -> Message | None:
        """Wait for a message. None means that the other end has gone."""
        while not self._inbox and not self.closed:
            self._read(0)
        return self._inbox.popleft() if self._inbox else None

    def drain(self) -> list[Message]:
        """Every whole message that has arrived, without waiting."""
        while not self.closed and self._read(socket.MSG_DONTWAIT):
            pass
        messages, self._inbox = list(self._inbox), deque()
        return messages

    def close(self) -> None:
        self.closed = True
        self.socket.close()

    def _read(self, flags: int) -> bool:
        try:
            data, extras, _, _ = self.socket.recvmsg(65536, socket.CMSG_SPACE(16), flags)
        except BlockingIOError:
            return False
        except ConnectionError:
            data, extras = b"", []
        for _, _, packed in extras:
            self.descriptors.extend(memoryview(packed).cast("i"))
        self.closed = not data
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            self._inbox.extend(json.loads(line) for line in lines)
        return True
