"""Temporary folders that do not pile up when lowtide is killed."""

import contextlib
import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "lowtide-scratch-"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder, and remove those that killed commands have left behind.

    A folder is in use for as long as a process holds a lock on it. The system releases that lock
    however the process ends.
    """
    _remove_abandoned_folders()
    made = Path(tempfile.mkdtemp(prefix="lowtide-")).resolve()
    with holding(made):
        # It gets its real name only once it is locked, so that nobody takes it for abandoned.
        yield made.rename(made.with_name(made.name.replace("lowtide-", _PREFIX, 1)))


@contextlib.contextmanager
def holding(folder: Path) -> Iterator[None]:
    """Keep a scratch folder, which may be another process's. The last one to let go removes it."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield
    finally:
        os.close(lock)
        _remove_abandoned_folders()


def _remove_abandoned_folders() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with contextlib.suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                if os.fstat(lock).st_uid == os.getuid():
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder, ignore_errors=True)
            finally:
                os.close(lock)
