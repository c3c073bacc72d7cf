"""Read a process's memory, with one small back end for each system."""

import sys
from typing import NamedTuple, Protocol


class Usage(NamedTuple):
    resident: int
    peak: int
    """The highest `resident` so far, or since `reset_peak`."""


class Split(NamedTuple):
    share: int
    """Private pages, plus an equal part of each shared page. Shares add up over a tree."""
    private: int


class Meter(Protocol):
    def metric(self) -> str:
        """Return the name of what a tree's total is, on this machine."""

    def usage(self, pid: int) -> Usage | None:
        """Cheap. None if the process has gone."""

    def split(self, pid: int) -> Split | None:
        """Split a process's memory into shared and private.

        This takes longer for a larger process.
        """

    def faulted(self, pid: int) -> int:
        """Return how many bytes of pages the process has ever been given. This is cheap to read."""

    def reset_peak(self) -> bool:
        """Restart this process's peak, and say whether that was possible."""


def system_meter() -> Meter:
    if sys.platform == "darwin":
        from lowtide.core.process.meters import macos as meter
    else:
        from lowtide.core.process.meters import linux as meter
    return meter
