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
    METRIC: str

    def usage(self, pid: int) -> Usage | None:
        """Cheap. None if the process has gone."""

    def split(self, pid: int) -> Split | None:
        """Costs time in proportion to the process's size."""

    def reset_peak(self) -> bool:
        """Restart this process's peak, and say whether that was possible."""


def system_meter() -> Meter:
    if sys.platform == "darwin":
        from lowtide.meters import macos as meter
    else:
        from lowtide.meters import linux as meter
    return meter
