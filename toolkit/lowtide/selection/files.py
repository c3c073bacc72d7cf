"""The project's files: which they are, their names in a record, and their digests."""

import os
import site
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from lowtide.config.origin import PACKAGE
from lowtide.plan.batch import installed_package
from lowtide.plan.keys import ENGINES
from lowtide.plan.planner import content_digest
from lowtide.plan.sources import LEDGER
from lowtide.selection import dependencies

# A folder that holds one of these has results, an environment or a tool's cache.
_NOT_THE_PROJECTS = (LEDGER, "pyvenv.cfg", "CACHEDIR.TAG")
_WRITTEN_BY_TOOLS = ("__pycache__", ".git", ".hypothesis", ".nox", ".tox")


@dataclass
class ProjectFiles:
    """A file is the project's unless it belongs to Python, lowtide or an installed package."""

    folder: str
    packages: list[str]
    """The folders of the country, its extensions and its reforms."""
    scratch: str = ""

    def __post_init__(self) -> None:
        engines = (spec.origin for spec in map(find_spec, ENGINES) if spec and spec.origin)
        others = [*map(os.path.dirname, engines), PACKAGE, sysconfig.get_path("stdlib")]
        others += [os.path.dirname(os.__file__), *site.getsitepackages(), "/dev", "/proc", "/sys"]
        self._others = tuple(f"{each}/" for each in (*others, *filter(None, [self.scratch])))
        self._tops = {os.path.basename(home): os.path.dirname(home) for home in self.packages}

    def name(self, path: str) -> str | None:
        """The same in every checkout, for a file inside one. None if it is not the project's."""
        for home in self.packages:
            if f"{path}/".startswith(f"{home}/"):
                return path[len(os.path.dirname(home)) :].lstrip("/")
        if path[:1] != "/" or f"{path}/".startswith(self._others) or installed_package(Path(path)):
            return None
        name = os.path.relpath(path, self.folder)
        return f"./{name}" if name.partition("/")[0] in self._tops else name

    def names(self, path: str) -> list[str]:
        """A file outside the project may move with it or stay behind, so it has two names."""
        name = self.name(path)
        return [] if name is None else [name, path] if name.startswith("../") else [name]

    def path(self, name: str) -> str:
        base = self._tops.get(name.partition("/")[0], self.folder)
        return os.path.normpath(os.path.join(base, name))

    def digest(self, dependency: str) -> str:
        """Of a file, or of the names in a folder. Empty if it is not there."""
        if dependency.startswith(dependencies.FILE):
            return content_digest(self.path(dependency.removeprefix(dependencies.FILE)))
        try:
            names = os.listdir(self.path(dependency.removeprefix(dependencies.FOLDER)))
        except OSError:
            return ""
        return dependencies.digest(repr(sorted(set(names).difference(_WRITTEN_BY_TOOLS))))


def files_under(top: str) -> Iterator[str]:
    """Hidden ones too."""
    if os.path.isfile(top):
        yield top
    seen = set()
    for folder, folders, files in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        if real in seen or any(name in files for name in _NOT_THE_PROJECTS):
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name not in _WRITTEN_BY_TOOLS)
        yield from (f"{folder}/{name}" for name in sorted(files) if name != ".git")
