"""Know which of a project's files have changed, by looking at them and not by being told."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lowtide.core.config.git import ask_git
from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.folders import files_under
from lowtide.core.plan.planner import content_digest
from lowtide.selection.changes import is_ignored

CODE_AND_YAML = (".py", *YAML_SUFFIXES)
# Vim, Emacs, JetBrains, sed and others save by way of such files.
_TEMPORARY = re.compile(r"/(\.[^/]*|#[^/]*#|4913|sed\w{6}|[^/]*(~|___jb_\w+___|\.tmp(\.[\d.]+)?))$")
# A file that changed this recently may change again with no sign of it in its times.
_RACY_NANOSECONDS = 2 * 10**9

Stamp = tuple[int, ...]


class Version(NamedTuple):
    """A Python file is known by its content, and any other file by a digest."""

    digest: str
    source: bytes | None


Versions = Mapping[str, Version]


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return ()
    return status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino


def differing(old: Versions, new: Versions) -> list[str]:
    return sorted({path for path, _ in old.items() ^ new.items()}) if old is not new else []


class WatchedFiles:
    """Scans the packages' files, and the project's code, YAML and files that git tracks.

    Any other file in the project may be a log that the watch itself is writing.
    """

    def __init__(self, folder: str, packages: Sequence[str], ignore: Sequence[str]) -> None:
        self.folder, self.packages, self.ignore = folder, packages, ignore
        self._known: dict[str, tuple[Stamp, Version]] = {}
        self._versions: Versions = {}
        self._tracked: set[str] = set()
        self._wanted: set[str] = set()

    def ask_git_again(self) -> None:
        names = (ask_git(self.folder, "ls-files", "-z") or "").split("\0")
        self._tracked = {f"{self.folder}/{name}" for name in names}
        self._wanted.clear()

    def scan(self) -> Versions:
        """Return each file's version. The result is the same object for as long as none changes."""
        trusted_before = time.time_ns() - _RACY_NANOSECONDS
        outside = [home for home in self.packages if not home.startswith(f"{self.folder}/")]
        known = {}
        for top in (self.folder, *outside):
            for path in filter(self._is_wanted, files_under(top)):
                stamp, (earlier, version) = stamp_of(path), self._known.get(path, ((), None))
                if stamp and (version := version if stamp == earlier else _version_of(path)):
                    known[path] = (stamp if stamp[0] < trusted_before else (), version)
        self._known = known
        versions = {path: version for path, (_, version) in known.items()}
        if versions != self._versions:
            self._versions = versions
        return self._versions

    def _is_wanted(self, path: str) -> bool:
        if path not in self._wanted:
            is_in_a_package = any(f"{path}/".startswith(f"{home}/") for home in self.packages)
            is_wanted = path.endswith(CODE_AND_YAML) or (
                (is_in_a_package or path in self._tracked or path.endswith("/pyproject.toml"))
                and not is_ignored(os.path.relpath(path, self.folder), self.ignore)
            )
            if _TEMPORARY.search(path) or not is_wanted:
                return False
            self._wanted.add(path)
        return True


def _version_of(path: str) -> Version | None:
    try:
        if not path.endswith(".py"):
            return Version(content_digest(path), None)
        with open(path, "rb") as file:
            return Version("", file.read())
    except OSError:
        return None
