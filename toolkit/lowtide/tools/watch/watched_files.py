"""What a watch compares: the project's files, and all else that loading or a run has used."""

import contextlib
import functools
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import psutil

from lowtide.core.config.git import ask_git, paths_in
from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.case_search import holds_cases
from lowtide.core.plan.files import FileIndex, Use, changed, is_ignored, lies_in, written_at
from lowtide.core.plan.pytest_settings import PYTEST_SETTINGS
from lowtide.tools.watch.messages import ANY_FILE, Input, Used

CODE_AND_YAML = (".py", *YAML_SUFFIXES)
# Vim, Emacs, JetBrains, sed and others save by way of such files.
_TEMPORARY = re.compile(
    r"\.#.*|\..*(?<!\.py)(?<!\.yaml)(?<!\.yml)|#.*#|4913|sed\w{6}|.*(~|___jb_\w+___|\.tmp(\.[\d.]+)?)"
)
# A subprocess may write a file during each load or run, which must not start them again for ever.
# So a write that leaves the content as it was, or is to a file that nothing reads, counts only
# this many times.
_MOST_DOUBTFUL_CHANGES = 2
_WHERE_THE_INDEX_IS = ("rev-parse", "--git-path", "index")


class WatchedFiles:
    """Compares the packages' files, the project's code and YAML, and the files that git tracks.

    Any other file counts only once it has been used, or once a subprocess may have used it.
    """

    def __init__(
        self, folder: str, packages: Sequence[str], tests: Sequence[str], ignore: Sequence[str]
    ) -> None:
        self.folder, self._packages, self.ignore = folder, packages, ignore
        self.index = FileIndex(_TEMPORARY.fullmatch)
        found = list(self.index.files_under(folder))
        tops = (*packages, *tests)
        self._apart = [top for top in tops if not any(lies_in(path, [top]) for path in found)]
        """Those that lie outside the project, in its environment, or behind a second link."""
        # One search visits a folder once, and the tests must be found under their own names.
        self._searched = {folder, *tests, *self._apart}
        self._git_index = os.path.join(folder, ask_git(folder, *_WHERE_THE_INDEX_IS) or ".git")
        self._tracked: set[str] = set()
        self._tracked_at = 0
        self._counts: dict[str, bool] = {}
        self._used: set[Input] = set()
        self._included: set[Input] = set()
        self._test_files: set[str] = set()
        self._outputs: set[str] = set()
        self._overtaken: set[Input] = set()
        """The inputs that changed between their first use and our first digest of them."""
        self._suspects = Counter[Input]()
        self.taken_for_outputs: set[str] = set()
        """The files whose new content was overlooked, although nothing was seen to write it."""
        self._now = self._snapshot()
        self._written = dict(self.index.written)

    def include(self, paths: Iterable[str], use: Use = Use.READ) -> None:
        """Compare these too from now on, whether they exist or not."""
        for path in paths:
            self._included.add((use, path))
            self._now.setdefault((use, path), self.index.digest(path, use))

    def include_tests(self, files: Iterable[str]) -> None:
        """Compare these files of tests too, and whatever pytest looks for above them."""
        new = set(files) - self._test_files
        self._test_files |= new
        folders = {str(folder) for file in new for folder in Path(file).parents}
        above = (each for each in folders if not lies_in(each, [self.folder]))
        names = (*PYTEST_SETTINGS, "conftest.py")
        self.include([*new, *(os.path.join(each, name) for each in above for name in names)])

    def follow(self, used: Used) -> None:
        """Compare these inputs too from now on, and take these outputs for no edit."""
        self._outputs.update(used.written)
        for (use, path), found in used.inputs:
            if (use, path) not in self._used:
                self._used.add((use, path))
                self.include([path], use)
                if glance(use, path) != found:
                    self._overtaken.add((use, path))
                if (use, path) == ANY_FILE:
                    self._counts.clear()
                    self._now = self._snapshot() | self._now

    def look(self, busy_since: int | None) -> list[Input]:
        """Return what has changed. `busy_since` is when the current load or run began, if any."""
        old, self._now = self._now, self._snapshot()
        earlier, self._written = self._written, dict(self.index.written)
        overtaken, self._overtaken = self._overtaken, set()
        edited = changed(old, self._now) if old != self._now else []
        if busy_since is None:
            if edited:
                self._suspects.clear()
                self.taken_for_outputs.clear()
            return sorted({*edited, *overtaken})
        # A file that was changed and put back may have been read in between.
        rewritten = (x for x, at in self._written.items() if busy_since < at != earlier.get(x))
        found = {*edited, *overtaken, *((Use.READ, path) for path in rewritten)}
        found -= {(use, path) for path in self._outputs for use in Use}
        doubtful = found - {each for each in edited if self._is_no_output(each)}
        # They are counted together, because a temporary file has a new name each time.
        keys = {each: ANY_FILE if each in overtaken else each for each in doubtful}
        self._suspects.update({*keys.values()})
        excused = {x for x, key in keys.items() if self._suspects[key] > _MOST_DOUBTFUL_CHANGES}
        self.taken_for_outputs.update(path for _, path in excused.intersection(edited))
        return sorted(found - excused)

    def holds_only_cases(self, use: Use, path: str) -> bool:
        """Check for a case file, present or deleted, that no code has read for itself."""
        is_unused = use is Use.READ and (use, path) not in self._used
        return (
            is_unused
            and path.endswith(YAML_SUFFIXES)
            and (path in self._test_files or holds_cases(path))
        )

    def tops(self) -> list[str]:
        """Return the project's outermost folders that hold any of its files."""
        inner = (x.path for x in os.scandir(self.folder) if os.path.isdir(x))
        start = len(self.folder) + 1
        used = {path[start:].partition("/")[0] for path, counts in self._counts.items() if counts}
        return [*(path for path in inner if path[start:] in used), *self._apart]

    @functools.cached_property
    def _own_logs(self) -> set[str]:
        """Return what our own output may end up in, directly or through a program such as `tee`."""
        found, parents = set[str](), psutil.Process().parents()
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process in parents or os.getpgid(process.pid) == os.getpgrp():
                    found.update(file.path for file in process.open_files())
        return found

    def _is_no_output(self, change: Input) -> bool:
        _, path = change
        return change in self._included or path in self._tracked or path.endswith(CODE_AND_YAML)

    def _snapshot(self) -> dict[Input, str]:
        if (tracked_at := written_at(self._git_index)) != self._tracked_at:
            self._tracked = set(paths_in(ask_git(self.folder, "ls-files", "-z"), self.folder))
            self._tracked_at = tracked_at
            self._counts.clear()
        found = self._tracked.union(*map(self.index.files_under, self._searched))
        inputs = self._included.union((Use.READ, path) for path in found if self._does_count(path))
        return {(use, path): self.index.digest(path, use) for use, path in inputs}

    def _does_count(self, path: str) -> bool:
        if path not in self._counts:
            is_a_setting = os.path.basename(path) in PYTEST_SETTINGS
            is_known = is_a_setting or path in self._tracked or lies_in(path, self._packages)
            self._counts[path] = path.endswith(CODE_AND_YAML) or (
                (is_known or (ANY_FILE in self._used and path not in self._own_logs))
                and not is_ignored(os.path.relpath(path, self.folder), self.ignore)
            )
        return self._counts[path]


def glance(use: Use, path: str) -> str:
    """Digest what a use of a path gives, apart from a file's content, which its times vouch for."""
    index = FileIndex(_TEMPORARY.fullmatch)
    return index.digest(path, Use.LOOKED_FOR if use is Use.READ else use)
