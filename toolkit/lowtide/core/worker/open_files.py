"""Keep forked workers from sharing a file that was opened while the country loaded.

A fork shares each open file's position with its parent and its siblings, so one worker's read would
move it for all the others.
"""

import contextlib
import fcntl
import os
import stat
from collections.abc import Collection, Iterator

_DESCRIPTORS = "/proc/self/fd"


class OpenFiles:
    """Tracks the files that the country keeps open. Make it before the country is imported."""

    def __init__(self) -> None:
        self._earlier = {_identity(status) for _, status in _open_descriptors()}
        self._positions: dict[int, int] = {}
        self.why_fresh: str | None = None
        """Why workers must be fresh processes, if a file cannot simply be opened again."""

    def overlook(self, *descriptors: int) -> None:
        """Count these as lowtide's own, although they were opened after the country's import."""
        self._earlier.update(_identity(os.fstat(each)) for each in descriptors)

    def look(self, pytests_own: Collection[int]) -> None:
        """Find the files that have been opened since, just before the first fork."""
        found, self._positions = dict(_open_descriptors()), {}
        ours = self._earlier | {_identity(found[each]) for each in pytests_own if each in found}
        for number, status in found.items():
            if _identity(status) in ours or stat.S_ISCHR(status.st_mode):
                continue
            mode = fcntl.fcntl(number, fcntl.F_GETFL) & os.O_ACCMODE
            is_on_disk = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
            if is_on_disk and mode == os.O_RDONLY:
                self._positions[number] = os.lseek(number, 0, os.SEEK_CUR)
            # Workers that only write to a file, such as a log, add to it as one process would.
            elif mode != os.O_WRONLY or not is_on_disk:
                name = os.readlink(f"{_DESCRIPTORS}/{number}")
                self.why_fresh = f"{name} is open, and forks would share it"

    def reopen(self) -> None:
        """Give this fork its own copy of each file, at the position that the parent had."""
        for number, position in self._positions.items():
            own = os.open(f"{_DESCRIPTORS}/{number}", os.O_RDONLY)
            os.lseek(own, position, os.SEEK_SET)
            os.dup2(own, number, inheritable=os.get_inheritable(number))
            os.close(own)


def _open_descriptors() -> Iterator[tuple[int, os.stat_result]]:
    # Only Linux has this folder, and only there does lowtide fork.
    if os.path.isdir(_DESCRIPTORS):
        for name in os.listdir(_DESCRIPTORS):
            with contextlib.suppress(OSError):  # The listing had a descriptor of its own.
                yield int(name), os.fstat(int(name))


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
