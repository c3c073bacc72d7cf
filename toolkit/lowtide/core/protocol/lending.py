"""How a command borrows a loaded country from a process that keeps one.

Three parties talk. A *command* connects to the socket of the *lender*, which is `lowtide watch`.
The lender has a *keeper*, a process that has loaded the country and has never run a case.
"""

import os
import stat
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from lowtide.core.config.origin import PACKAGE
from lowtide.core.config.text import digest
from lowtide.core.protocol.messages import Job, Message

# These differ from one terminal window to the next. A borrower gets its own values of them.
_OF_THE_TERMINAL = (
    *(
        "COLORTERM",
        "COLUMNS",
        "GNOME_TERMINAL_",
        "GPG_TTY",
        "ITERM_",
        "KITTY_",
        "KONSOLE_",
        "LINES",
    ),
    *("OLDPWD", "PS1", "SECURITYSESSIONID", "SHLVL", "SSH_CLIENT", "SSH_CONNECTION", "SSH_TTY"),
    *("TERM_", "TMUX", "VSCODE_", "WEZTERM_", "WINDOWID", "WT_", "XDG_SESSION_"),
)


def is_of_the_terminal(variable: str) -> bool:
    return variable in ("_", "STY", "TERM") or variable.startswith(_OF_THE_TERMINAL)


def socket_path() -> Path | None:
    """Return where the lender for the current folder listens, or None if that is not private."""
    try:
        folder = Path(tempfile.gettempdir(), f"lowtide-watch-{os.getuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError:
        return None
    is_private = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
    return folder / digest(os.getcwd()) if is_private and status.st_uid == os.getuid() else None


def load_inputs(job: Job, env: Mapping[str, str]) -> dict[str, str]:
    """Return all that decides what loading gives, apart from files. Each name suits a message."""
    inputs = {
        "Python": (sys.prefix, sys.version),
        "the copy of lowtide": str(PACKAGE),
        "the country": (job.engine, job.batch.country),
        "--extensions": list(job.batch.options.extensions),
        "--reforms": list(job.batch.options.reforms),
        "the folder of the tests": list(job.layout.bases),
        "the packages that the cases name": list(job.packages),
        **{f"the variable {x}": value for x, value in env.items() if not is_of_the_terminal(x)},
        # A command takes the keeper's seed, unless the user has chosen one.
        "the variable PYTHONHASHSEED": os.environ.get("PYTHONHASHSEED"),
    }
    return {name: digest(repr(value)) for name, value in inputs.items()}


# From a command to the lender.


class Ask(Message):
    """Asks for a country that is loaded as the files are now. The loan lasts until it hangs up."""

    job: Job
    inputs: dict[str, str]
    search_path: str | None
    """PYTHONPATH, which leads into the checkout if the job is of another revision."""
    case_files: list[str]


class AskForFolder(Message):
    """Asks where to check a commit out, so that it can stay loaded. It lasts until it hangs up."""

    commit: str


class Borrow(Message):
    """Follows `Granted`, and is passed on to the keeper. It carries a worker's socket and log."""

    terminal: dict[str, str]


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


# Between the lender and a keeper.


class Kept(Message):
    """The country is loaded. This lists the paths that loading used."""

    pid: int
    read: list[str]
    written: list[str]
    listed: list[str]
    can_fork: bool


class ReplaceCode(Message):
    sources: dict[str, tuple[bytes, bytes]]
    """The content of each edited file: as the keeper has it, and as it is now."""


class CodeReplaced(Message):
    why_not: str = ""
    """Why the country must be loaded again instead."""
