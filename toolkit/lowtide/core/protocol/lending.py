"""How a command borrows a loaded country from a process that keeps one.

Three parties talk. A *command* connects to the socket of the *lender*, which is `lowtide watch`.
The lender has a *keeper*, a process that has loaded the country and has never run a case.
"""

import os
import stat
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from lowtide.core.config.origin import PACKAGE
from lowtide.core.config.text import digest
from lowtide.core.protocol.messages import Job, Message


def socket_folder() -> Path | None:
    """Return where lenders listen, or None if that is not private.

    A socket's path may have only about a hundred bytes, so go there and use its name alone.
    """
    try:
        folder = Path(tempfile.gettempdir(), f"lowtide-watch-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    is_private = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
    return folder if is_private and status.st_uid == os.getuid() else None


def socket_name(folder_of_the_lender: Path) -> str:
    return digest(str(folder_of_the_lender))


# From a command to the lender.


class Ask(Message):
    """Asks for a country that is loaded as the files are now. The loan lasts until it hangs up."""

    job: Job
    env: dict[str, str]
    folder: str
    case_files: list[str]
    python: str
    lowtide: str

    @classmethod
    def of(cls, job: Job, env: Mapping[str, str], case_files: Sequence[str] = ()) -> "Ask":
        # A command takes the keeper's seed, unless the user has chosen one.
        env = {**env, "PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED", "")}
        return cls(job, env, os.getcwd(), [*case_files], sys.prefix + sys.version, str(PACKAGE))


class AskForFolder(Message):
    """Asks where to check a commit out, so that it can stay loaded. It lasts until it hangs up."""

    commit: str


class Borrow(Message):
    """Follows `Granted`, and is passed on to the keeper. It carries a worker's socket and log."""

    env: dict[str, str]
    folder: str | None = None
    """Where the worker must go, if the keeper is elsewhere."""


class Received(Message):
    """Follows `Lent`. macOS discards a socket that its sender closes before it has arrived."""


# From the lender to a command.


class StillLoading(Message):
    """Is sent again and again, so that a command can tell a slow lender from a stopped one."""


class Granted(Message):
    hash_seed: int = 0
    folder: str = ""


class Declined(Message):
    reason: str = ""


class Lent(Message):
    """Answers `Borrow`, and carries the socket of the worker's reaper."""

    reaper: int
    keeper: int | None = None
    """The process that the worker was forked from, and shares its memory with."""
