"""Plan a case on another git revision, in a copy that leaves the repository as it is."""

import os
import shutil
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.config.git import GitError, ask_git, git
from lowtide.core.plan.batch import installed_package
from lowtide.core.plan.casefile import UnreadableError, read_cases
from lowtide.core.plan.planner import Plan, make_plan
from lowtide.core.plan.sources import package_homes
from lowtide.core.protocol.messages import Checkout


class Revision:
    """Making one checks that it can be used, so that a mistake shows before any slow step."""

    def __init__(self, name: str, plan: Plan, scratch: Path) -> None:
        self.name, self._plan = name, plan
        self._index, self.folder = scratch / "index", scratch.resolve() / "checkout"
        (self._entry,) = plan.entries
        self._file = plan.files[self._entry.path].resolve()
        homes = [home.resolve() for home in package_homes(plan) if not installed_package(home)]
        self._top = _repository_of([self._file.parent, *(home.parent for home in homes)])
        self._homes = [home for home in homes if home.is_relative_to(self._top)]
        if not self._homes:
            raise InputError(
                f"{plan.batch.country} is not loaded from {self._top}, so no revision there would "
                "change it. Install it with `pip install -e`"
            )
        self._commit = _commit_named(self._top, name)
        self.note = ""

    @property
    def checkout(self) -> Checkout:
        return Checkout(str(self._top), str(self.folder))

    def check_out(self) -> Plan:
        """Check the revision out, and plan its version of the case, or today's if it has none."""
        # With an index of its own. `git archive` would leave out what is marked export-ignore.
        for words in (
            ["read-tree", self._commit],
            ["checkout-index", "-a", f"--prefix={self.folder}/"],
        ):
            try:
                git(self._top, *words, GIT_INDEX_FILE=str(self._index))
            except GitError as error:
                raise InputError(f"git could not check out {self.name}: {error}") from None
        for home in self._homes:
            if not self._there(home).exists():
                raise InputError(f"{self.name} has no {home.relative_to(self._top)}")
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
        """Check whether a file belongs to the country in the working tree."""
        return any(Path(file).resolve().is_relative_to(home) for home in self._homes)

    def _there(self, path: Path) -> Path:
        return self.folder / path.relative_to(self._top)

    def _there_or_here(self, path: Path) -> Path:
        real = path.resolve()
        is_there = real.is_relative_to(self._top) and self._there(real).exists()
        return self._there(real) if is_there else path

    @cached_property
    def ignored_files(self) -> list[str]:
        """List what git ignores in the packages. It may have been downloaded, or generated."""
        words = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        names = git(self._top, *words, "--", *map(str, self._homes)).split("\0")
        return [name for name in names if name and "__pycache__" not in Path(name).parts]

    def copy_ignored_files(self) -> list[str]:
        """Copy those that the checkout lacks, so that old code cannot write to the originals."""
        missing = [
            name
            for name in self.ignored_files
            if (self._top / name).is_file() and not os.path.lexists(self.folder / name)
        ]
        for name in missing:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self._top / name, self.folder / name)
        return missing

    def _index_in(self, file: Path) -> int | None:
        """Find the case in another file, by its name and its place among the cases of that name."""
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


def _repository_of(folders: list[Path]) -> Path:
    """Return the root of the first repository that holds one of the folders."""
    errors = []
    for folder in folders:
        try:
            return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
        except GitError as error:
            errors.append(error)
    raise InputError(f"--against needs a git repository at {folders[0]}: {errors[0]}")


def _commit_named(repository: Path, name: str) -> str:
    try:
        return git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError as error:
        text = f"--against {name}: {repository} has no such revision ({error})"
    if ask_git(repository, "rev-parse", "--is-shallow-repository") == "true":
        text += ". This is a shallow clone: run `git fetch --unshallow`, or set fetch-depth: 0"
    raise InputError(text)
