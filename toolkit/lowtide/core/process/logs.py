"""The output of a process, which reaches a named file only once its secrets have been masked."""

import fcntl
import os
import tempfile
from pathlib import Path

from lowtide.core.config.secrets import Secrets
from lowtide.core.config.text import MAX_OUTPUT_BYTES, last_megabyte

# A secret that the start of an excerpt would cut is read whole, if it is no longer than this.
_LEAD_BYTES = 2**16


class Log:
    """Processes write to `descriptor`, a file with no name, so that no kill can leave it behind."""

    def __init__(self, path: Path, secrets: Secrets) -> None:
        self.path, self._secrets = path, secrets
        # Open files stay good when the results folder moves them.
        self._masked = path.open("ab", buffering=0)
        self._raw = tempfile.TemporaryFile(dir=path.parent)  # noqa: SIM115
        self.descriptor = self._raw.fileno()
        fcntl.fcntl(self.descriptor, fcntl.F_SETFL, os.O_APPEND)
        self._copied = self._mark = 0

    def mark(self) -> None:
        self._mark = os.fstat(self.descriptor).st_size

    def since_the_mark(self) -> str:
        return output_since(self.descriptor, self._mark, self._secrets)

    def copy(self, *, is_last: bool = False) -> str:
        """Copy some of the new lines to the named file, and return them."""
        data = os.pread(self.descriptor, MAX_OUTPUT_BYTES, self._copied)
        # A secret may be half written, so a line waits for its end unless it fills all the room.
        is_full = len(data) == MAX_OUTPUT_BYTES
        end = data.rfind(b"\n") + 1 or (len(data) if is_last or is_full else 0)
        self._copied += end
        text = self._secrets.hide(os.fsdecode(data[:end]), lambda secret: "*" * len(secret))
        self._masked.write(os.fsencode(text))
        return text

    def close(self) -> None:
        with self._raw, self._masked:
            while self.copy(is_last=True):
                pass


def output_since(log: int, start: int, secrets: Secrets) -> str:
    """Return the last megabyte of what was written after `start`, with its secrets hidden."""
    most = MAX_OUTPUT_BYTES + _LEAD_BYTES
    data = os.pread(log, most, max(start, os.fstat(log).st_size - most))
    return last_megabyte(secrets.hide(data.decode(errors="replace")))
