"""Decide what a loaded country needs, now that files have changed: nothing, new code, or a load."""

import datetime
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

from lowtide.core.protocol.lending import Kept
from lowtide.tools.watch.files import CODE_AND_YAML, Versions, differing, stamp_of


@dataclass
class Needs:
    load_again: str = ""
    """The path of a file, or another reason, that makes it load again."""
    sources: dict[str, tuple[bytes, bytes]] = field(default_factory=dict)
    """The Python files that it has loaded and that were edited, as they were and as they are."""


class LoadedFiles:
    """What a keeper's country was loaded from."""

    def __init__(self, versions: Versions, started: int, kept: Kept) -> None:
        """Note the files. `versions` are from before the load, which began at `started`."""
        self.versions = versions
        self._day = datetime.date.fromtimestamp(started / 10**9)
        self._read, self._listed = set(kept.read), set(kept.listed)
        self._written = set(kept.written)
        self._folders = {os.path.dirname(path) for path in versions}
        self._folders |= {str(above) for each in self._folders for above in Path(each).parents}
        # These lie outside the project, as installed packages do, or are files such as a README.
        others = {x for x in self._read - self._written - versions.keys() if _is_lasting(x)}
        others |= {x for x in self._listed if x.endswith(("site-packages", "dist-packages"))}
        self._stamps = {path: stamp_of(path) for path in others}
        for path, stamp in self._stamps.items():
            # One that changed during the load may have been read before or after that.
            if stamp and started < stamp[1] <= time.time_ns():
                self._stamps[path] = ()

    def needs(self, now: Versions) -> Needs:
        if datetime.date.today() != self._day:
            return Needs("the date")
        needs = Needs()
        for path in differing(self.versions, now):
            old, new = self.versions.get(path), now.get(path)
            if path in self._written:
                continue
            if path in self._read and old and new and None not in (old.source, new.source):
                needs.sources[path] = (old.source or b"", new.source or b"")
            elif self._bears_on_loading(path, came_or_went=not (old and new)):
                return Needs(path)
        changed = (path for path, stamp in self._stamps.items() if stamp_of(path) != stamp)
        return Needs(path) if (path := next(changed, "")) else needs

    def _bears_on_loading(self, path: str, *, came_or_went: bool) -> bool:
        # Code in C can open a file unseen, but it is not known to read Python or YAML.
        if path in self._read or not path.endswith(CODE_AND_YAML):
            return True
        folder = os.path.dirname(path)
        while folder not in self._folders and folder not in self._listed and folder != "/":
            folder = os.path.dirname(folder)
        return came_or_went and folder in self._listed


def _is_lasting(path: str) -> bool:
    return not (path.startswith(("/dev/", "/proc/", "/sys/")) or "/__pycache__/" in path)
