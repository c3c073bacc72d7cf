"""Plan a case on another git revision, in a copy that leaves the repository as it is."""

import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from lowtide.config.errors import InputError
from lowtide.plan.batch import installed_package
from lowtide.plan.casefile import UnreadableError, read_cases
from lowtide.plan.planner import Plan, make_plan
from lowtide.plan.sources import package_homes


class Revision:
    """Making one checks that it can be used, so that a mistake shows before any slow step."""

    def __init__(self, name: str, plan: Plan, scratch: Path) -> None:
        self.name, self._plan = name, plan
        self._index, self.folder = scratch / "index", scratch.resolve() / "checkout"
        (self._entry,) = plan.entries
        self._file = plan.files[self._entry.path].resolve()
        if not shutil.which("git"):
            raise InputError("--against needs git, which is not installed")
        homes = [home.resolve() for home in package_homes(plan) if not installed_package(home)]
        places = [self._file.parent, *(home.parent for home in homes)]
        tops = filter(None, (_git(place, "rev-parse", "--show-toplevel") for place in places))
        if not (top := next(tops, None)):
            raise InputError(f"--against needs a git repository, and {self._file} is in none")
        self._top = Path(top).resolve()
        self._homes = [home for home in homes if home.is_relative_to(self._top)]
        if not self._homes:
            raise InputError(
                f"{plan.batch.country} is not loaded from {self._top}, so no revision there would "
                "change it. Install it with `pip install -e`"
            )
        wanted = ("--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
        if not (commit := _git(self._top, "rev-parse", *wanted)):
            raise InputError(f"--against {name}: {self._top} has no such revision")
        self._commit = commit
        self.note = ""

    def check_out(self) -> Plan:
        """The plan of the case as that revision has it or, if it has none, as it is today."""
        # With an index of its own. `git archive` would leave out what is marked export-ignore.
        for words in (
            ["read-tree", self._commit],
            ["checkout-index", "-a", f"--prefix={self.folder}/"],
        ):
            if _git(self._top, *words, GIT_INDEX_FILE=str(self._index)) is None:
                raise InputError(f"git could not check out {self.name} into {self.folder}")
        for home in self._homes:
            if not self._there(home).exists():
                raise InputError(f"{self.name} has no {home.relative_to(self._top)}")
        self._link_ignored_files()
        file = self._there(self._file) if self._file.is_relative_to(self._top) else self._file
        if (index := self._index_in(file)) is None:
            if not file.parent.resolve().is_relative_to(self.folder):
                raise InputError(
                    f"on {self.name}, a link leads out of the repository to {file.name}"
                )
            file.parent.mkdir(parents=True, exist_ok=True)
            file.unlink(missing_ok=True)
            shutil.copyfile(self._file, file)
            index = self._entry.index
            self.note = f"{self.name} does not have this case, so today's was run on its code."
        batch = self._plan.batch
        search = batch.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")).split(os.pathsep)
        folders = [*(home.parent for home in self._homes), *map(Path, filter(None, search))]
        path = os.pathsep.join(str(self._there_or_here(folder)) for folder in folders)
        return make_plan(
            replace(
                batch,
                paths=[f"{file}::{index}"],
                folder=str(self._there_or_here(Path(batch.folder))),
                rootdir=batch.rootdir and str(self._there_or_here(Path(batch.rootdir))),
                env={**batch.env, "PYTHONPATH": path},
            )
        )

    def is_todays(self, file: str) -> bool:
        """Whether a run that was meant to load the revision took this from the working tree."""
        return any(Path(file).resolve().is_relative_to(home) for home in self._homes)

    def _there(self, path: Path) -> Path:
        return self.folder / path.relative_to(self._top)

    def _there_or_here(self, path: Path) -> Path:
        real = path.resolve()
        is_there = real.is_relative_to(self._top) and self._there(real).exists()
        return self._there(real) if is_there else path

    def _link_ignored_files(self) -> None:
        """A package may need files that git ignores, such as data that was downloaded."""
        words = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        listed = _git(self._top, *words, "--", *map(str, self._homes)) or ""
        for name in filter(None, listed.split("\0")):
            link = self.folder / name
            if (
                "__pycache__" not in link.parts
                and link.parent.is_dir()
                and not os.path.lexists(link)
            ):
                link.symlink_to(self._top / name)

    def _index_in(self, file: Path) -> int | None:
        """A case is known by its name, and by its place among those that have the same name."""
        try:
            then, now = (
                [n for n, (_, case) in enumerate(read_cases(each)) if case.name == self._entry.name]
                for each in (file, self._file)
            )
        except UnreadableError:
            return None
        return (
            dict(zip(now, then, strict=True))[self._entry.index or 0]
            if len(then) == len(now)
            else None
        )


def _git(folder: Path, *words: str, **env: str) -> str | None:
    """What it prints, or None if it fails."""
    done = subprocess.run(["git", *words], cwd=folder, env=os.environ | env, capture_output=True)
    return None if done.returncode else os.fsdecode(done.stdout).rstrip("\n")
