"""Messages over a private socket, so that nothing a case prints can pass for one."""

import os
import socket
import threading
from collections import deque

from lowtide.core.protocol.messages import Message, decode, encode


class Channel:
    """Carries messages over a socket. It is never an error that the other end has gone.

    Only the process that made the channel can send on it.
    """

    def __init__(self, end: socket.socket) -> None:
        end.set_inheritable(False)
        self.socket = end
        self.closed = False
        self.descriptors: deque[int] = deque()
        self._owner = os.getpid()
        self._partial = bytearray()
        self._inbox: deque[Message] = deque()

    @property
    def is_ours(self) -> bool:
        """Check whether this thread of this process is the one that may send."""
        return os.getpid() == self._owner and threading.current_thread() is threading.main_thread()

    def send(self, message: Message, *descriptors: int) -> None:
        if os.getpid() != self._owner:
            # A test forked, and its child has wandered back into our loop.
            os._exit(0)
        data = encode(message)
        try:
            sent = socket.send_fds(self.socket, [data], descriptors) if descriptors else 0
            if sent < len(data):
                self.socket.sendall(data[sent:])
        except ConnectionError:
            # The other end has died, which its reader or its reaper will notice.
            return

    def receive(self, *, wait: bool = True) -> Message | None:
        """Return the next message, or None if the other end has gone or we may not wait for it."""
        while not self._inbox and not self.closed:
            if not self._read(0 if wait else socket.MSG_DONTWAIT):
                break
        return self._inbox.popleft() if self._inbox else None

    def drain(self) -> list[Message]:
        """Return every whole message that has arrived, without waiting."""
        self._read_all()
        messages = list(self._inbox)
        self._inbox.clear()
        return messages

    def has_hung_up(self) -> bool:
        """Check whether the other end has gone, and keep any message for `receive`."""
        self._read_all()
        return self.closed

    def become(self, descriptor: int) -> None:
        """Give a fork's copy of the channel another socket, and so a life of its own."""
        os.dup2(descriptor, self.socket.fileno(), inheritable=False)
        os.close(descriptor)
        self._owner = os.getpid()

    def close(self) -> None:
        self.closed = True
        self.socket.close()

    def _read_all(self) -> None:
        while not self.closed and self._read(socket.MSG_DONTWAIT):
            pass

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
            self._inbox.extend(map(decode, lines))
        return True
