"""What a watch compares: the project's files, and all else that loading or a run has used."""

import os
import re
from collections import Counter
from collections.abc import Sequence

from lowtide.core.config.git import ask_git
from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.case_search import holds_cases
from lowtide.core.plan.files import FileIndex, Use, changed, is_ignored, lies_in
from lowtide.core.plan.pytest_settings import PYTEST_SETTINGS
from lowtide.tools.watch.messages import Input, Used

CODE_AND_YAML = (".py", *YAML_SUFFIXES)
# Vim, Emacs, JetBrains, sed and others save by way of such files.
_TEMPORARY = re.compile(
    r"\.#.*|\..*(?<!\.py)(?<!\.yaml)(?<!\.yml)|#.*#|4913|sed\w{6}|.*(~|___jb_\w+___|\.tmp(\.[\d.]+)?)"
)
# A subprocess may write a file during each load or run, which must not start them again for ever.
# So a write that leaves the content as it was, or is to a file that nothing reads, counts only
# this many times.
_MOST_DOUBTFUL_CHANGES = 2


class WatchedFiles:
    """Compares the packages' files, the project's code and YAML, and the files that git tracks.

    Any other file counts only once it has been used, since it may be the watch's own log.
    """

    def __init__(
        self, folder: str, packages: Sequence[str], tests: Sequence[str], ignore: Sequence[str]
    ) -> None:
        self.folder, self._packages, self.ignore = folder, packages, ignore
        self._outside = [top for top in (*packages, *tests) if not lies_in(top, [folder])]
        self.index = FileIndex(_TEMPORARY.fullmatch)
        names = (ask_git(folder, "ls-files", "-z") or "").split("\0")
        self._tracked = {f"{folder}/{name}" for name in names}
        self._counts: dict[str, bool] = {}
        self._used: set[Input] = set()
        self.case_files: set[str] = set()
        """Those whose cases have been run."""
        self._outputs: set[str] = set()
        self._suspects = Counter[Input]()
        self._now = self._snapshot()
        self._written = dict(self.index.written)

    def follow(self, used: Used) -> None:
        """Compare these inputs too from now on, and take these outputs for no edit."""
        self._outputs.update(used.written)
        for use, path in set(used.inputs) - self._used:
            self._used.add((use, path))
            self._now.setdefault((use, path), self.index.digest(path, use))

    def look(self, busy_since: int | None) -> list[Input]:
        """Return what has changed. `busy_since` is when the current load or run began, if any."""
        old, self._now = self._now, self._snapshot()
        earlier, self._written = self._written, dict(self.index.written)
        edited = changed(old, self._now) if old != self._now else []
        if busy_since is None:
            if edited:
                self._suspects.clear()
            return edited
        # A file that was changed and put back may have been read in between.
        rewritten = (x for x, at in self._written.items() if busy_since < at != earlier.get(x))
        found = {*edited, *((Use.READ, path) for path in rewritten)}
        found -= {(use, path) for path in self._outputs for use in Use}
        doubtful = found - {x for x in edited if x in self._used or x[1].endswith(CODE_AND_YAML)}
        self._suspects.update(doubtful)
        return sorted(found - {x for x in doubtful if self._suspects[x] > _MOST_DOUBTFUL_CHANGES})

    def holds_only_cases(self, use: Use, path: str) -> bool:
        """Check for a case file, present or deleted, that no code has read for itself."""
        is_unused = use is Use.READ and (use, path) not in self._used
        return (
            is_unused
            and path.endswith(YAML_SUFFIXES)
            and (path in self.case_files or holds_cases(path))
        )

    def tops(self) -> list[str]:
        """Return the project's outermost folders that hold any of its files."""
        inner = (x.path for x in os.scandir(self.folder) if os.path.isdir(x))
        start = len(self.folder) + 1
        used = {path[start:].partition("/")[0] for path, counts in self._counts.items() if counts}
        return [*(path for path in inner if path[start:] in used), *self._outside]

    def _snapshot(self) -> dict[Input, str]:
        found = (
            path for top in (self.folder, *self._outside) for path in self.index.files_under(top)
        )
        inputs = self._used.union((Use.READ, path) for path in found if self._does_count(path))
        return {(use, path): self.index.digest(path, use) for use, path in inputs}

    def _does_count(self, path: str) -> bool:
        if path not in self._counts:
            is_a_setting = os.path.basename(path) in PYTEST_SETTINGS
            self._counts[path] = path.endswith(CODE_AND_YAML) or (
                (is_a_setting or path in self._tracked or lies_in(path, self._packages))
                and not is_ignored(os.path.relpath(path, self.folder), self.ignore)
            )
        return self._counts[path]
