"""The project's files and surroundings: their names in a record, and their digests."""

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from lowtide.core.config.git import LIST_IGNORED, ask_git, paths_in
from lowtide.core.plan.files import (
    FileIndex,
    Use,
    content_digest,
    files_under,
    installed_package,
    is_the_projects,
    lies_in,
)
from lowtide.selection import dependencies as d

_KEY_STRETCHING = 50_000


@dataclass
class ProjectFiles:
    folder: str
    packages: list[str]
    """The folders of the country, its extensions and its reforms."""
    scratch: str = ""
    environment: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._tops = {os.path.basename(home): os.path.dirname(home) for home in self.packages}

    def name(self, path: str) -> str | None:
        """Return a name that is the same in every checkout, or None for another's file."""
        for home in self.packages:
            if f"{path}/".startswith(f"{home}/"):
                return path[len(os.path.dirname(home)) :].lstrip("/")
        if not is_the_projects(path, ()) or lies_in(path, filter(None, [self.scratch])):
            return None
        name = os.path.relpath(path, self.folder)
        return f"./{name}" if name.partition("/")[0] in self._tops else name

    def names(self, path: str) -> list[str]:
        """Return two names for a file outside the project, which may move with it or stay."""
        name = self.name(path)
        return [] if name is None else [name, path] if name.startswith("../") else [name]

    def path(self, name: str) -> str:
        base = self._tops.get(name.partition("/")[0], self.folder)
        return os.path.normpath(os.path.join(base, name))

    def file_behind(self, dependency: str) -> str | None:
        """Return the file whose content this dependency stands for, if it stands for one."""
        if dependency.startswith(d.OTHER_MODULE):
            name = dependency.removeprefix(d.OTHER_MODULE)
            places = (self.path(name), *(os.path.join(home, name) for home in sys.path))
            return next(filter(os.path.isfile, places), "")
        return self.path(dependency.removeprefix(d.FILE)) if dependency.startswith(d.FILE) else None

    def digest(self, dependency: str) -> str:
        """Return the digest of something outside the country. It is empty for what is absent."""
        if (file := self.file_behind(dependency)) is not None:
            return content_digest(file)
        if dependency.startswith(d.ENVIRONMENT):
            name = dependency.removeprefix(d.ENVIRONMENT)
            value = repr(sorted(self.environment)) if name == "*" else self.environment.get(name)
            return "" if value is None else self.keyed_digest(name, value)
        use = Use.LOOKED_FOR if dependency.startswith(Use.LOOKED_FOR) else Use.LISTED
        return FileIndex().digest(self.path(dependency.removeprefix(use)), use)

    def keyed_digest(self, name: str, value: str) -> str:
        """Digest a value that may be a secret, slowly and with a key, to make guessing hard."""
        key = os.fsencode(f"{sorted(self._tops)} {name}")
        return hashlib.pbkdf2_hmac("sha256", os.fsencode(value), key, _KEY_STRETCHING).hex()[:16]

    def in_the_repository(self, tops: Iterable[str]) -> Iterator[str]:
        """Yield the files of the repository that holds one of `tops`, except those git ignores."""
        root = ask_git(self.folder, "rev-parse", "--show-toplevel")
        if root is None or ask_git(self.folder, "check-ignore", "."):
            markers = (f"{self.folder}/{name}" for name in ("pyproject.toml", "setup.py"))
            root, ignored = self.folder if any(map(os.path.exists, markers)) else None, []
        else:
            ignored = paths_in(ask_git(root, *LIST_IGNORED), root)
        own = (Path(top).resolve() for top in tops if not installed_package(Path(top)))
        if root and any(top.is_relative_to(os.path.realpath(root)) for top in own):
            # The packages are listed under their own names, even if a link leads to them.
            yield from files_under(root, {*ignored, *map(os.path.realpath, self.packages)})
