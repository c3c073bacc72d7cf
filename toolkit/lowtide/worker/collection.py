"""Note what pytest collects, drops and fails to collect: the manifest that a run must match."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from lowtide.engines.adapter import Engine
from lowtide.job import Job

_INDEX = pytest.StashKey[int]()


class Collection:
    def __init__(self, job: Job, engine: Engine) -> None:
        self._engine = engine
        self._layout = job.layout
        self._passed_over = set(job.passed_over)
        self._rows: dict[pytest.Item, list[Any]] = {}
        self._ids: set[str] = set()
        self._filtered: list[str] = []
        self._ignored: list[str] = []
        self._stopped: list[list[str]] = []

    def id_of(self, item: pytest.Item) -> str:
        if item not in self._rows:
            # A plugin added this one after collection.
            self.pytest_itemcollected(item)
        return str(self._rows[item][0])

    def manifest(self, session: pytest.Session) -> dict[str, Any]:
        selected = dict.fromkeys(map(self.id_of, session.items))
        rows = {row[0]: row for row in self._rows.values()}
        return {
            "items": [rows[case] for case in selected],
            "deselected": self._filtered + [case for case in rows if case not in selected],
            "ignored": self._ignored,
            "stopped": self._stopped,
        }

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(self, collection_path: Path) -> Generator[None, object, object]:
        ignored = (yield) or self._layout.excludes(collection_path)
        if ignored and collection_path.name != "__pycache__":
            self._ignored.append(self._layout.name(collection_path))
        return ignored or None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        name = self._layout.name(collector.path)
        if isinstance(collector, pytest.File) and (
            name in self._passed_over or self._layout.excludes(collector.path)
        ):
            # Emptied rather than ignored: pytest refuses an argument that has no collector.
            collector.collect = list  # type: ignore[method-assign]
            return (yield)
        if self._engine.is_case_file(collector):
            with self._engine.noting_indexes(collector) as kept:
                report = yield
            self._filtered += [f"{name}::{index}" for index, keep in enumerate(kept) if not keep]
            indexes = [index for index, keep in enumerate(kept) if keep]
            for item, index in zip(report.result, indexes, strict=False):
                item.stash[_INDEX] = index
        else:
            report = yield
        if not report.passed:
            text = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
            whole = isinstance(collector, pytest.File | pytest.Directory | pytest.Session)
            where = name if whole else f"{name}::{collector.name}"
            self._stopped.append([where, "skipped" if report.skipped else "error", text])
        return report

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        path = self._layout.name(item.path)
        index = item.stash.get(_INDEX, None)
        if index is not None:
            self._rows[item] = [f"{path}::{index}", path, index, 1, ""]
            return
        name = item.nodeid.partition("::")[2] or item.name
        while f"{path}::{name}" in self._ids:
            name += "'"
        self._ids.add(f"{path}::{name}")
        self._rows[item] = [f"{path}::{name}", path, None, (item.location[1] or 0) + 1, name]
