"""Check out another git revision, in a copy that leaves the repository as it is."""

import itertools
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.config.git import LIST_IGNORED, GitError, ask_git, git, paths_in
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.plan.files import files_under, installed_package, lies_in
from lowtide.core.plan.planner import Plan, make_plan
from lowtide.core.plan.sources import package_homes
from lowtide.core.protocol.messages import Checkout
from lowtide.core.run.loan import kept_folder
from lowtide.core.run.spec import RunSpec

_DEFAULT_BRANCHES = ("main", "master")
_SUBMODULE = "160000 commit "
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:(\w{64})\n")
# Git LFS would fetch what it lacks, and a sparse checkout would leave files out.
_PLAIN_CHECKOUT = (
    *(
        "filter.lfs.process=",
        "filter.lfs.smudge=",
        "filter.lfs.clean=",
        "filter.lfs.required=false",
    ),
    *("core.splitIndex=false", "core.sparseCheckout=false", "core.fsmonitor=false"),
)
_IS_SHALLOW = ". This is a shallow clone: run `git fetch --unshallow`, or set fetch-depth: 0"


class Revision:
    """Another git revision. It is checked when it is made, so a mistake shows before slow steps."""

    def __init__(self, name: str | None, plans: Sequence[Plan], resources: ExitStack) -> None:
        """Find the revision. With no name it is the nearest merge base with a default branch."""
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
        self.branch: str | None = None
        """The branch whose merge base this is, if no revision was named."""
        if name is None:
            self.commit, self.branch = _nearest_merge_base(self.top)
        else:
            self.commit = _commit_named(self.top, name)
        self.name = name or self.commit[:10]
        home = kept_folder(self.commit, resources) or resources.enter_context(scratch_folder())
        self.folder = home.resolve() / "checkout"

    def check_out(self) -> None:
        """Check the revision out, or put a kept checkout back as it was."""
        try:
            _check_out(self.top, self.commit, self.folder)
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
        """List what git ignores, but no environment, cache or results. A link is one file."""
        tops = paths_in(git(self.top, *LIST_IGNORED), self.top)
        links = [*filter(os.path.islink, tops)]
        found = (x for x in files_under(str(self.top), links) if lies_in(x, tops)) if tops else ()
        return [os.path.relpath(path, self.top) for path in (*links, *found)]

    @property
    def ignored_in_the_packages(self) -> list[str]:
        """List those that may have been generated from today's code."""
        homes = [str(home.relative_to(self.top)) for home in self._homes]
        return [name for name in self.ignored_files if lies_in(name, homes)]

    def copy_ignored_files(self) -> None:
        """Copy those that the checkout lacks, so that old code cannot write to the originals."""
        for name in self.ignored_files:
            if not os.path.lexists(copy := self.folder / name):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if (self.top / name).is_symlink():
                    copy.symlink_to((self.top / name).resolve())
                elif (self.top / name).is_file():
                    shutil.copy2(self.top / name, copy)


def _check_out(repository: Path, commit: str, folder: Path) -> None:
    """Write a commit's files and its submodules' into a folder, with no use of the network."""
    folder.mkdir(parents=True, exist_ok=True)
    # The copy is a repository too, so that git says which of its files are the project's. The
    # objects and the filters are the real repository's, and the index is the copy's.
    git(folder, "init", "--quiet", "--template=")
    home = git(repository, "rev-parse", "--absolute-git-dir")
    start = [f"--git-dir={home}", f"--work-tree={folder}"]
    start += [word for setting in _PLAIN_CHECKOUT for word in ("-c", setting)]

    def in_the_copy(*words: str) -> list[str]:
        printed = git(folder, *start, *words, GIT_INDEX_FILE=str(folder / ".git" / "index"))
        return [line for line in printed.split("\0") if line]

    # `git archive` would leave out what is marked export-ignore.
    in_the_copy("read-tree", "--reset", commit)
    in_the_copy("checkout-index", "--all", "--force", "--index")
    in_the_copy("clean", "-fdxq", "--exclude=__pycache__")
    if (folder / ".gitattributes").exists():
        for name in in_the_copy("ls-files", "-z", ":(attr:filter=lfs)"):
            _fill_in_pointer(folder / name, repository / name, repository)
    for line in in_the_copy("ls-tree", "-rz", commit) if (folder / ".gitmodules").exists() else ():
        own_commit, _, name = line.removeprefix(_SUBMODULE).partition("\t")
        # git keeps the repository of a submodule that has since been removed.
        places = (repository / name / ".git", Path(home, "modules", name))
        if line.startswith(_SUBMODULE) and (place := next(filter(Path.exists, places), None)):
            source = place.parent if place.name == ".git" else place
            if ask_git(source, "cat-file", "-e", own_commit) is None:
                raise GitError(
                    f"the submodule {name} lacks the commit {own_commit}: fetch it there"
                )
            _check_out(source, own_commit, folder / name)


def _fill_in_pointer(pointer: Path, today: Path, repository: Path) -> None:
    """Give a file of Git LFS its content, unless the working tree has only a pointer too."""

    def content_named_by(file: Path) -> str | None:
        with file.open("rb") as opened:
            found = _LFS_POINTER.match(opened.read(1024))
        return found and found[1].decode()

    if not (name := content_named_by(pointer)) or (today.is_file() and content_named_by(today)):
        return
    store = repository / git(repository, "rev-parse", "--git-common-dir") / "lfs" / "objects"
    if (stored := store / name[:2] / name[2:4] / name).exists():
        shutil.copyfile(stored, pointer)
    elif today.is_file():
        raise GitError(f"Git LFS lacks its version of {today.name}: run `git lfs fetch` for it")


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


def _nearest_merge_base(repository: Path) -> tuple[str, str]:
    """Return the commit and its branch. In a fork, the remote `origin` is usually behind."""

    def first_of(*names: str) -> list[str]:
        found = (x for x in names if ask_git(repository, "rev-parse", "--verify", "--quiet", x))
        return list(itertools.islice(found, 1))

    branches = [
        branch
        for remote in git(repository, "remote").split()
        for branch in first_of(*(f"{remote}/{name}" for name in ("HEAD", *_DEFAULT_BRANCHES)))
    ] or first_of(*_DEFAULT_BRANCHES)
    bases = [
        (int(git(repository, "rev-list", "--count", f"{base}..HEAD")), base, branch)
        for branch in branches
        if (base := ask_git(repository, "merge-base", "HEAD", branch))
    ]
    if bases:
        _, base, branch = min(bases)
        return base, git(repository, "rev-parse", "--abbrev-ref", branch)
    text = (
        f"HEAD has no merge base with {branches[0]}"
        if branches
        else f"{repository} has no branch main or master"
    )
    raise InputError(f"{text}: name a revision with --against{_shallow_advice(repository)}")


def _shallow_advice(repository: Path) -> str:
    is_shallow = ask_git(repository, "rev-parse", "--is-shallow-repository") == "true"
    return _IS_SHALLOW if is_shallow else ""
