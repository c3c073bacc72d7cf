"""Check out another git revision, in a copy that leaves the repository as it is."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.config.git import GitError, ask_git, git
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.plan.files import installed_package
from lowtide.core.plan.planner import Plan, make_plan
from lowtide.core.plan.sources import package_homes
from lowtide.core.protocol.messages import Checkout
from lowtide.core.run.loan import kept_folder
from lowtide.core.run.spec import RunSpec

_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "origin/master", "main", "master")
_IS_SHALLOW = ". This is a shallow clone: run `git fetch --unshallow`, or set fetch-depth: 0"


class Revision:
    """Another git revision. It is checked when it is made, so a mistake shows before slow steps."""

    def __init__(self, name: str | None, plans: Sequence[Plan], resources: ExitStack) -> None:
        """Find the revision. With no name it is the merge base with the default branch."""
        found = (home.resolve() for plan in plans for home in package_homes(plan))
        homes = [home for home in dict.fromkeys(found) if not installed_package(home)]
        tests = plans[0].targets[0].path.resolve()
        beside = tests if tests.is_dir() else tests.parent
        self.top = _repository_of([beside, *(home.parent for home in homes)])
        self._homes = [home for home in homes if home.is_relative_to(self.top)]
        if not self._homes:
            raise InputError(
                f"{plans[0].batch.country} is not loaded from {self.top}, so no revision there "
                "would change it. Install it with `pip install -e`"
            )
        self.commit = _merge_base(self.top) if name is None else _commit_named(self.top, name)
        self.name = name or self.commit[:10]
        home = kept_folder(self.commit, resources) or resources.enter_context(scratch_folder())
        self.folder = home.resolve() / "checkout"

    def check_out(self) -> None:
        """Check the revision out, or put a kept checkout back as it was."""
        self.folder.mkdir(exist_ok=True)
        # With an index of its own. `git archive` would leave out what is marked export-ignore. The
        # copy is a repository too, so that git says which of its files are the project's.
        index = str(self.folder / ".git" / "index")
        try:
            git(self.folder, "init", "--quiet", "--template=")
            # The objects and the filters are the real repository's, and the files are the copy's.
            places = [f"--git-dir={git(self.top, 'rev-parse', '--absolute-git-dir')}"]
            places += [f"--work-tree={self.folder}", "-c", "core.splitIndex=false"]
            places += ["-c", "core.sparseCheckout=false", "-c", "core.fsmonitor=false"]
            for words in (
                ["read-tree", "--reset", self.commit],
                ["checkout-index", "--all", "--force", "--index"],
                ["clean", "-fdxq", "--exclude=__pycache__"],
            ):
                git(self.folder, *places, *words, GIT_INDEX_FILE=index)
        except GitError as error:
            raise InputError(f"git could not check out {self.name}: {error}") from None
        for home in self._homes:
            if not self.there(home).exists():
                raise InputError(f"{self.name} has no {home.relative_to(self.top)}")

    def spec_there(self, spec: RunSpec) -> RunSpec:
        """Plan the same paths on the revision, as far as it has them, and each file whole."""
        batch, places = spec.plan.batch, (self.there(target.path) for target in spec.plan.targets)
        # With none of them, the country must still be loaded.
        paths = [str(x) for x in places if x.exists()] or [tempfile.mkdtemp(dir=self.folder)]
        search = batch.env.get("PYTHONPATH", os.environ.get("PYTHONPATH", "")).split(os.pathsep)
        folders = [*(home.parent for home in self._homes), *map(Path, filter(None, search))]
        path = os.pathsep.join(str(self._there_or_here(folder)) for folder in folders)
        batch = replace(
            batch,
            paths=paths,
            narrowed=True,
            folder=str(self._there_or_here(Path(batch.folder))),
            rootdir=batch.rootdir and str(self._there_or_here(Path(batch.rootdir))),
            env={**batch.env, "PYTHONPATH": path},
        )
        there = RunSpec.of_whole(make_plan(batch), spec.setup.changed(keyword=None))
        return replace(there, checkout=Checkout(str(self.top), str(self.folder)))

    def there(self, path: Path) -> Path:
        """Return a path's place in the checkout. One outside the repository stays where it is."""
        real = path.resolve()
        is_ours = real.is_relative_to(self.top) and not installed_package(real)
        return self.folder / real.relative_to(self.top) if is_ours else path

    def _there_or_here(self, path: Path) -> Path:
        return self.there(path) if self.there(path).exists() else path

    @cached_property
    def ignored_files(self) -> list[str]:
        """List what git ignores in the packages. It may have been downloaded, or generated."""
        words = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard")
        names = git(self.top, *words, "--", *map(str, self._homes)).split("\0")
        return [name for name in names if name and "__pycache__" not in Path(name).parts]

    def copy_ignored_files(self) -> list[str]:
        """Copy those that the checkout lacks, so that old code cannot write to the originals."""
        missing = [
            name
            for name in self.ignored_files
            if (self.top / name).is_file() and not os.path.lexists(self.folder / name)
        ]
        for name in missing:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(self.top / name, self.folder / name)
        return missing


def _repository_of(folders: list[Path]) -> Path:
    """Return the root of the first repository that holds one of the folders."""
    errors = []
    for folder in folders:
        try:
            return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
        except GitError as error:
            errors.append(error)
    raise InputError(f"comparing revisions needs a git repository at {folders[0]}: {errors[0]}")


def _commit_named(repository: Path, name: str) -> str:
    try:
        return git(repository, "rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")
    except GitError as error:
        text = f"--against {name}: {repository} has no such revision ({error})"
    raise InputError(text + _shallow_advice(repository))


def _merge_base(repository: Path) -> str:
    for branch in _DEFAULT_BRANCHES:
        if ask_git(repository, "rev-parse", "--verify", "--quiet", branch):
            if base := ask_git(repository, "merge-base", "HEAD", branch):
                return base
            text = f"HEAD has no merge base with {branch}: name a revision with --against"
            raise InputError(text + _shallow_advice(repository))
    text = f"{repository} has no branch main or master: name a revision with --against"
    raise InputError(text + _shallow_advice(repository))


def _shallow_advice(repository: Path) -> str:
    is_shallow = ask_git(repository, "rev-parse", "--is-shallow-repository") == "true"
    return _IS_SHALLOW if is_shallow else ""
