"""Find the batch's files, and collect each one: at once, or in the worker that runs it."""

import os
import sys
from collections import OrderedDict
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from lowtide.core.config.text import shared_start
from lowtide.core.engines.adapter import Engine, System
from lowtide.core.engines.patching import Patches
from lowtide.core.plan.batch import YAML_SUFFIXES, CaseId
from lowtide.core.plan.files import content_digest, installed_package
from lowtide.core.plan.pytest_settings import first_settings_file
from lowtide.core.protocol.messages import (
    CollectionDigest,
    CollectionProblem,
    FileCollected,
    Job,
    RunCase,
)
from lowtide.core.results.events import CollectedCase
from lowtide.core.worker import internals
from lowtide.core.worker.causes import cause_of

_INDEX = pytest.StashKey[int]()
_CASE_FILES_KEPT = 4


class DiffersError(Exception):
    """A file no longer holds the tests that the supervisor knows of."""


@dataclass
class _File:
    collectors: list[pytest.Collector] = field(default_factory=list)
    conftest: ModuleType | None = None
    """What `import conftest` meant when pytest reached this file."""


@dataclass
class _Opened:
    report: FileCollected
    items: dict[str, pytest.Item]
    digest: CollectionDigest


class Collection:
    """Knows every file that pytest would collect. It holds only the items that are needed now.

    A Python module is collected at most once in a process, and a case file as often as need be.
    """

    def __init__(self, job: Job, engine: Engine) -> None:
        self._job = job
        self._engine = engine
        self._layout = job.layout
        self._unreadable = set(job.unreadable)
        self._matches = job.setup.keyword and internals.keyword_test(job.setup.keyword)
        self._files: dict[str, _File] = {}
        self._opened: OrderedDict[str, _Opened] = OrderedDict()
        self._tests: dict[pytest.Item, CollectedCase] = {}
        self._ids: set[str] = set()
        self._contents: dict[str, str] = {}
        self._filtered: dict[str, list[CollectedCase]] = {}
        self._problems: dict[str | None, list[CollectionProblem]] = {}
        self._deferring = Patches()
        self.ignored: list[str] = []
        self.is_whole = True

    @property
    def files(self) -> list[str]:
        return list(self._files)

    @property
    def problems(self) -> list[CollectionProblem]:
        """Return the problems with folders, which belong to no one file."""
        return self._problems.get(None, [])

    @property
    def python_files(self) -> list[Path]:
        paths = (file.collectors[0].path for file in self._files.values())
        return [path for path in paths if path.suffix not in YAML_SUFFIXES]

    def defer(self, session: pytest.Session) -> None:
        """Let pytest walk the folders and load their conftests, but open no file."""
        generate = session.genitems

        def up_to_files(node: Any) -> Iterator[pytest.Item]:
            if isinstance(node, pytest.File):
                self._note(node)
            else:
                yield from generate(node)

        self.is_whole = False
        self._deferring.set(session, "genitems", up_to_files)
        internals.list_each_folder_once(session, self._deferring)

    def stop_deferring(self) -> None:
        self._deferring.undo()

    def catch_up(self, session: pytest.Session) -> list[pytest.Item]:
        """Collect every file after all."""
        self.is_whole = True
        return [item for name in self.files for item in self._generate(session, name)]

    def take_in(self, session: pytest.Session, path: str, in_place_of: str) -> None:
        """Collect a case file from outside the suite, as if it lay where another does."""
        if path in self._opened:
            return
        parts = in_place_of.split("/")
        nearest = max(
            self._files, key=lambda x: len(shared_start([x.split("/"), parts])), default=""
        )
        parent = self._files[nearest].collectors[0].parent if nearest else session
        assert parent
        (collector,) = parent.ihook.pytest_collect_file(file_path=Path(path), parent=parent)
        self._engine.set_file_baseline(collector, self._baseline)
        name = self._layout.name(collector.path)
        items = list(session.genitems(collector))
        self._opened[path] = opened = self._describe(name, items, items)
        opened.items = {str(CaseId(path, x.stash[_INDEX])): x for x in items}
        self._files.pop(name, None)
        self._tests.clear()
        for item in items:
            # pytest chooses an item's conftests by its path.
            item.path = parent.path / item.path.name

    def use_baseline(self, baseline: System, items: Iterable[pytest.Item]) -> None:
        self._baseline = baseline
        for file in self._files.values():
            for collector in filter(self._engine.is_case_file, file.collectors):
                self._engine.set_file_baseline(collector, baseline)
        for item in filter(self._engine.is_case, items):
            self._engine.set_baseline(item, baseline)

    def describe_all(self, session: pytest.Session) -> tuple[list[FileCollected], list[str]]:
        """Return what each file holds, and the order of all the tests."""
        wanted = [self._test(item).id for item in session.items]
        selected: dict[str, list[pytest.Item]] = {name: [] for name in self._files}
        everything: dict[str, list[pytest.Item]] = {}
        for item in session.items:
            selected.setdefault(self._layout.name(item.path), []).append(item)
        for item in self._tests:
            everything.setdefault(self._layout.name(item.path), []).append(item)
        for name, items in selected.items():
            self._opened[name] = self._describe(name, everything.get(name, []), items)
        self._tests.clear()
        return [opened.report for opened in self._opened.values()], wanted

    def is_open(self, name: str) -> bool:
        return name in self._opened

    def open(self, session: pytest.Session, name: str) -> FileCollected:
        if name not in self._files and name not in self._opened:
            raise DiffersError("pytest did not find this file in another process")
        if name not in self._opened:
            config, hooks = session.config, session.config.pluginmanager
            with internals.collecting(session):
                everything = self._generate_as_in_a_whole_run(session, name)
                session.items = items = list(everything)
                config.hook.pytest_collection_modifyitems(
                    session=session, config=config, items=items
                )
                quiet = filter(None, [internals.reporter(config)])
                hooks.subset_hook_caller("pytest_collection_finish", quiet)(session=session)
            session.testscollected += len(items)
            self._opened[name] = self._describe(name, everything, session.items)
            self._tests.clear()
            cases = [each for each in self._opened if each.endswith(YAML_SUFFIXES)]
            for stale in cases[:-_CASE_FILES_KEPT]:
                del self._opened[stale]
        if not self.is_whole:
            self._opened.move_to_end(name)
        return self._opened[name].report

    def item_for(self, wanted: RunCase) -> pytest.Item | None:
        """Return the test, or None if a trial has asked for one that the file did not give."""
        opened = self._opened[wanted.path]
        if opened.digest.content != wanted.digest.content and not wanted.in_place_of:
            raise DiffersError("its file was changed during the run")
        if wanted.digest.ids in ("", opened.digest.ids):
            return opened.items.get(wanted.case)
        if opened.digest.stems == wanted.digest.stems and not wanted.path.endswith(YAML_SUFFIXES):
            return list(opened.items.values())[wanted.position]
        raise DiffersError("this worker did not collect it: collection differs between processes")

    def following(self, case: str, name: str) -> Any:
        """Return a node with the next test's parents, from which pytest knows what to tear down."""
        opened, file = self._opened.get(name), self._files.get(name)
        return (opened and opened.items.get(case)) or (file and file.collectors[0])

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, object, object]:
        ignored = (yield) or self._layout.excludes(collection_path)
        if ignored and collection_path.name != "__pycache__":
            self.ignored.append(self._layout.name(collection_path))
        return ignored or None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        name = self._layout.name(collector.path)
        if not isinstance(collector, pytest.File):
            report = yield
        elif self._note(collector):
            report = yield from self._watch_file(collector, name)
        else:
            # Emptied rather than ignored: pytest refuses an argument that has no collector.
            with Patches().set(collector, "collect", list):
                return (yield)
        if not report.passed:
            text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            is_folder = isinstance(collector, pytest.Directory | pytest.Session)
            where = (
                name
                if is_folder or isinstance(collector, pytest.File)
                else str(CaseId(name, collector.name))
            )
            raised = report.failed and getattr(report, "call", None) and report.call.excinfo
            cause = cause_of(raised.value, self._job) if raised else None
            problem = CollectionProblem(
                where, "skipped" if report.skipped else "error", text, cause
            )
            self._problems.setdefault(None if is_folder else name, []).append(problem)
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._test(item)

    def _watch_file(
        self, collector: pytest.File, name: str
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        before = content_digest(collector.path)
        if self._engine.is_case_file(collector):
            with self._engine.noting_indexes(collector) as (kept, ignored):
                report = yield
            self._filtered[name] = [CollectedCase.at(name, index) for index in ignored]
            for item, index in zip(report.result, kept, strict=False):
                item.stash[_INDEX] = index
        else:
            report = yield
        self._contents[name] = before if before == content_digest(collector.path) else ""
        return report

    def _note(self, collector: pytest.File) -> bool:
        """Remember a file, unless it is one that must not be opened."""
        name = self._layout.name(collector.path)
        if name in self._unreadable or self._layout.excludes(collector.path):
            return False
        file = self._files.setdefault(name, _File(conftest=sys.modules.get("conftest")))
        if not any(type(known) is type(collector) for known in file.collectors):
            file.collectors.append(collector)
        return True

    def _generate_as_in_a_whole_run(self, session: pytest.Session, name: str) -> list[pytest.Item]:
        """Collect a file. If a module fails alone, try again after the modules before it.

        It may rely on what one of those does on import, such as adding to `sys.path`.
        """
        items = list(self._generate(session, name))
        has_failed = any(each.outcome == "error" for each in self._problems.get(name, ()))
        before = self.files[: self.files.index(name)] if has_failed else []
        earlier = [each for each in before if each.endswith(".py") and each not in self._opened]
        if not (earlier and name.endswith(".py")):
            return items
        for each in earlier:
            self.open(session, each)
        del self._problems[name]
        self._ids = {each for each in self._ids if CaseId.parse(each).path != name}
        self._tests.clear()
        internals.forget_collected(session)
        return list(self._generate(session, name))

    def _generate(self, session: pytest.Session, name: str) -> Iterator[pytest.Item]:
        file = self._files[name]
        if file.conftest:
            sys.modules["conftest"] = file.conftest
        for collector in file.collectors:
            yield from session.genitems(collector)

    def _test(self, item: pytest.Item) -> CollectedCase:
        # A plugin may add an item of which no hook hears.
        if item not in self._tests:
            path = self._layout.name(item.path)
            if (index := item.stash.get(_INDEX, None)) is not None:
                self._tests[item] = CollectedCase.at(path, index)
                return self._tests[item]
            name = item.nodeid.partition("::")[2] or item.name
            while (case := str(CaseId(path, name))) in self._ids:
                name += "'"
            self._ids.add(case)
            self._tests[item] = CollectedCase(case, path, None, (item.location[1] or 0) + 1, name)
        return self._tests[item]

    def _describe(
        self, name: str, everything: list[pytest.Item], selected: list[pytest.Item]
    ) -> _Opened:
        items = {self._test(item).id: item for item in selected}
        for item in [item for item in selected if self._engine.is_case(item)][:1]:
            self._engine.check_case(item)
        dropped = [test for test in map(self._test, everything) if test.id not in items]
        path = self._files[name].collectors[0].path if name in self._files else selected[0].path
        report = FileCollected(
            name,
            str(path),
            self._contents.get(name, content_digest(path) if name not in self._contents else ""),
            [self._test(item) for item in items.values()],
            [*self._filtered.pop(name, []), *dropped],
            list(self._unmatched([*everything, *selected], self._matches)) if self._matches else [],
            self._problems.pop(name, []),
        )
        return _Opened(report, items, CollectionDigest.of(report.content, report.tests))

    def _unmatched(
        self, items: list[pytest.Item], matches: Callable[[pytest.Item], bool]
    ) -> Iterator[str]:
        for item in dict.fromkeys(items):
            if self._engine.is_case(item):
                item.extra_keyword_matches.add(self._engine.case_name(item))
            if not matches(item):
                yield self._test(item).id


def why_imports_interfere(files: list[Path]) -> str | None:
    """Return why these modules could act otherwise when each is imported alone, if they could."""
    owners: dict[str, Path] = {}
    for root in import_roots(files):
        for entry in root.iterdir():
            is_module = entry.suffix == ".py" and entry.stem != "conftest"
            if (is_module or (entry / "__init__.py").is_file()) and (
                owners.setdefault(entry.stem, root) != root
            ):
                return f"two test folders each have a module named {entry.stem}"
    for file in files:
        if b"pytest_plugins" in file.read_bytes():
            return f"{file.name} may load a plugin when it is imported"
    return None


def import_roots(files: list[Path]) -> list[Path]:
    """Return the folders that pytest puts on `sys.path` as it imports these modules."""
    roots = (
        next(
            up
            for up in file.parents
            if not (up.name.isidentifier() and (up / "__init__.py").is_file())
        )
        for file in files
        if file.suffix == ".py"
    )
    return list(dict.fromkeys(roots))


def root_arguments(arguments: Sequence[str], rootdir: str | None) -> list[str]:
    """Return the arguments that set pytest's root, or none if its own search is right.

    That search goes upward without limit, so from an installed suite it would find the settings
    of whichever project the environment happens to lie in. There it stops at the package.
    """
    if rootdir:
        return _rooted_at([Path(rootdir)])
    paths = [Path(argument.partition("::")[0]) for argument in arguments]
    packages = [package for path in paths if (package := installed_package(path))]
    if not paths or len(packages) < len(paths):
        return []
    common, top = Path(os.path.commonpath(paths)), Path(os.path.commonpath(packages))
    return _rooted_at([up for up in (common, *common.parents) if up.is_relative_to(top)])


def _rooted_at(folders: Sequence[Path]) -> list[str]:
    file = first_settings_file(folders)
    root = file.parent if file else folders[-1]
    return ["-c", str(file or os.devnull), f"--rootdir={root}", f"--confcutdir={root}"]
