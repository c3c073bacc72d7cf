"""Which files are a project's, what a file's digest is, and what has changed.

Content decides. As in git's index, a file's size, times and inode only say whether it has to be
read again.
"""

import enum
import hashlib
import os
import site
import stat
import sysconfig
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from importlib.util import find_spec
from pathlib import Path
from typing import TypeVar

from lowtide.core.config.origin import PACKAGE
from lowtide.core.config.text import digest
from lowtide.core.plan.casefile import MAX_BYTES
from lowtide.core.plan.keys import ENGINES

# Each result folder has this file, and such a folder may lie anywhere.
LEDGER = "lowtide-files.jsonl"
SYSTEM_FOLDERS = ("/dev", "/proc", "/sys")
INSTALL_FOLDERS = ("site-packages", "dist-packages")
_WRITTEN_BY_TOOLS = ("__pycache__", ".git", ".hypothesis", ".nox", ".tox", "node_modules")
_MARKS_A_FOREIGN_FOLDER = {LEDGER, "pyvenv.cfg", "CACHEDIR.TAG"}
_OTHER_SOFTWARE = (
    *(os.path.dirname(spec.origin) for spec in map(find_spec, ENGINES) if spec and spec.origin),
    *(sysconfig.get_path("stdlib"), os.path.dirname(os.__file__), *site.getsitepackages()),
    *(str(PACKAGE), *SYSTEM_FOLDERS),
)
# A file that changed this recently may change again with no sign of it in its times.
_RACY_NANOSECONDS = 2 * 10**9

Key = TypeVar("Key", bound=str | tuple[str, str])
_Listing = tuple[list[str], list[str]]
"""The names of a folder's folders, and of its files."""


class Use(enum.StrEnum):
    """What some code did with a path. A record stores these words in front of the path's name."""

    READ = "file "
    LISTED = "folder "
    LOOKED_FOR = "whether there is a file "


def lies_in(path: str, places: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{place}/" for place in places))


def normal(path: str) -> str:
    """Spell a path as a listing of its folder would, with no `..` in it."""
    plain = os.path.abspath(path)
    passes_a_link = ".." in path and os.path.realpath(path) != os.path.realpath(plain)
    return os.path.realpath(path) if passes_a_link else plain


def installed_package(path: Path) -> Path | None:
    """Return the top-level folder in site-packages that holds `path`, if one does."""
    # This is asked of every loaded module, and `path.parents` is many times slower.
    parts = path.parts
    for end in range(len(parts), 1, -1):
        if parts[end - 2] in INSTALL_FOLDERS:
            return Path(*parts[:end])
    return None


def is_the_projects(path: str, packages: Sequence[str]) -> bool:
    """Check that a file is in the country's packages, or else belongs to no installed software."""
    return lies_in(path, packages) or not (
        path[:1] != "/" or lies_in(path, _OTHER_SOFTWARE) or installed_package(Path(path))
    )


def is_ignored(name: str, patterns: Sequence[str]) -> bool:
    """Check whether a pattern matches the whole name, or any end of it that follows a slash."""
    return any(fnmatchcase(f"/{name}", f"*/{each.lstrip('/')}") for each in patterns)


def content_digest(path: Path | str) -> str:
    """Digest a file. The digest is empty if the file is not there."""
    if not os.path.isfile(path):
        return ""
    try:
        if os.path.getsize(path) <= MAX_BYTES:
            return digest_of_bytes(content_of(path))
        # A data set may not fit in the budget, and has no line ends to even out.
        with open(path, "rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]
    except OSError:
        return ""


def digest_of_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def content_of(path: Path | str) -> bytes:
    """Return a file's bytes, with the same line ends on every machine."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall().replace(b"\r\n", b"\n")
    except OSError:
        # pytest reports an unreadable Python file when it collects it.
        return b""


def changed(before: Mapping[Key, object], after: Mapping[Key, object]) -> list[Key]:
    """Return the names whose values differ between two snapshots."""
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def written_at(path: Path | str) -> int:
    """Return when a file was last written, or 0 if it is not there.

    Only this can show that a file was changed and then put back while something used it.
    """
    try:
        return max(_written_at(os.stat(path)), _written_at(os.lstat(path)))
    except OSError:
        return 0


def _written_at(status: os.stat_result) -> int:
    # uv links one file into every environment, and each new link changes its ctime.
    is_linked = status.st_nlink > 1
    return min(status.st_mtime_ns, status.st_ctime_ns) if is_linked else status.st_ctime_ns


class FileIndex:
    """Digests files and lists folders, and reads again only those that may have changed."""

    def __init__(self, overlooks: Callable[[str], object] = lambda name: False) -> None:
        """Start an empty index. No listing will show a name that `overlooks` accepts."""
        self._overlooks = overlooks
        self._digests: dict[str, tuple[int | None, str]] = {}
        self._listings: dict[str, tuple[int | None, _Listing]] = {}
        self.written: dict[str, int] = {}
        """When each file had been written, as of its latest digest."""

    @property
    def folders(self) -> int:
        return len(self._listings)

    def digest(self, path: str, use: Use = Use.READ) -> str:
        """Digest what this use of a path gives. The digest is empty if nothing is there."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return ""
        if use is Use.LOOKED_FOR:
            return "folder" if stat.S_ISDIR(status.st_mode) else "file"
        if use is Use.LISTED:
            return digest(repr(self._listing(path, status)))
        stamp, (known, found) = _stamp(status), self._digests.get(path, (None, ""))
        if stamp is None or stamp != known:
            self._digests[path] = stamp, (found := content_digest(path))
            self.written[path] = _written_at(status) if found else 0
        return found

    def files_under(self, top: str, ignored: Collection[str] = ()) -> Iterator[str]:
        """Yield every file under a folder, except those of environments, tools and results."""
        pending, seen = [top], set()
        while pending:
            try:
                status = os.stat(folder := pending.pop())
            except OSError:
                continue  # It has just been deleted.
            if stat.S_ISREG(status.st_mode):
                yield folder
            folders, files = self._listing(folder, status)
            is_foreign = folder != top and not _MARKS_A_FOREIGN_FOLDER.isdisjoint(files)
            if is_foreign or folder in ignored or (status.st_dev, status.st_ino) in seen:
                continue
            seen.add((status.st_dev, status.st_ino))
            own = (name for name in folders if not name.endswith((".egg-info", ".dist-info")))
            pending += reversed([f"{folder}/{name}" for name in own])
            yield from (path for name in files if (path := f"{folder}/{name}") not in ignored)

    def _listing(self, folder: str, status: os.stat_result) -> _Listing:
        stamp, (known, listing) = _stamp(status), self._listings.get(folder, (None, ([], [])))
        if stamp is None or stamp != known:
            try:
                entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
            except OSError:
                entries = []
            listing = [], []
            for entry in entries:
                if not (entry.name in _WRITTEN_BY_TOOLS or self._overlooks(entry.name)):
                    is_a_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
                    listing[0 if is_a_folder else 1].append(entry.name)
            # What a link leads to can change while its folder does not.
            has_links = any(entry.is_symlink() for entry in entries)
            self._listings[folder] = None if has_links else stamp, listing
        return listing


def files_under(top: str, ignored: Collection[str] = ()) -> Iterator[str]:
    return FileIndex().files_under(top, ignored)


def _stamp(status: os.stat_result) -> int | None:
    """Sum up a file's size, times and inode. Return None if they are too recent to be trusted."""
    if status.st_ctime_ns > time.time_ns() - _RACY_NANOSECONDS:
        return None
    return hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
