"""Exit statuses, and the error that becomes one message without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from pathlib import Path


class Exit(IntEnum):
    OK = 0
    FAILED = 1
    USAGE = 2
    INCOMPLETE = 3
    NO_CASES = 5
    INTERRUPTED = 130


_GRAVITY = [Exit.OK, Exit.NO_CASES, Exit.FAILED, Exit.INCOMPLETE, Exit.USAGE, Exit.INTERRUPTED]


def gravest(statuses: Iterable[Exit]) -> Exit:
    return max(statuses, key=_GRAVITY.index, default=Exit.OK)


class InputError(ValueError):
    """Something that the user gave us cannot be used. The message names it and says why."""


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Add the path to any error, because that of a full disk names no file."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
