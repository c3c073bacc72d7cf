"""Turn a batch into a plan: every case, its reform key, and what each cache size would build."""

import gc
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lowtide.engines import keys
from lowtide.errors import InputError
from lowtide.lru import Lru
from lowtide.plan.batch import YAML_SUFFIXES, Batch, Layout, Target, locate, walk
from lowtide.plan.casefile import UnreadableError, read_cases
from lowtide.quantities import CacheSize, counted


@dataclass(frozen=True, slots=True)
class Entry:
    """One YAML case, or one file of Python tests, whose `index` is None."""

    path: str
    index: int | None
    line: int = 1
    name: str = ""
    key: str = ""
    """The reform key. Empty for a case that needs no reform system from the cache."""
    uncached: bool = False
    """Whether the engine builds a further reform for this case alone."""
    error: str = ""
    """Why the file cannot be read. Such a file is planned as one case."""

    @property
    def id(self) -> str:
        return self.path if self.index is None else f"{self.path}::{self.index}"


@dataclass(frozen=True)
class Plan:
    batch: Batch
    engine: str
    targets: Sequence[Target]
    layout: Layout
    files: Sequence[str]
    """Every test file that was found, even one from which no case was selected."""
    entries: Sequence[Entry]
    digest: str
    """Changes with the cases and with their files' content, but not with the machine."""


def make_plan(batch: Batch) -> Plan:
    engine = keys.engine_of_country(batch.country)
    targets, layout = locate(batch)
    digest = hashlib.sha256(json.dumps([batch.country, vars(batch.options)]).encode())
    files = _files(targets, layout)
    entries: list[Entry] = []
    # Parsing makes millions of nodes and no cycles, so collections would only cost time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        for path, selectors in files.items():
            found = list(_entries_of(path, layout.name(path), selectors, engine, batch))
            entries += found
            digest.update(json.dumps([entry.id for entry in found]).encode())
            if found and not found[0].error:
                digest.update(_content(path))
    finally:
        if was_collecting:
            gc.enable()
    names = [layout.name(path) for path in files]
    return Plan(batch, engine, targets, layout, names, entries, digest.hexdigest()[:16])


def predicted_builds(cases: Sequence[Entry], size: CacheSize) -> int:
    cache: Lru[None] = Lru(size)
    for case in cases:
        if case.key:
            cache.get(case.key, lambda: None)
            cache.settle()
    return cache.builds + sum(case.uncached for case in cases)


def _files(targets: Sequence[Target], layout: Layout) -> dict[Path, list[str]]:
    files: dict[Path, list[str]] = {}
    for target in targets:
        for path in walk(target.path, layout):
            if path == target.path or path.suffix in YAML_SUFFIXES or _is_python_test(path):
                files.setdefault(path, []).extend(filter(None, [target.selector]))
    return files


def _is_python_test(path: Path) -> bool:
    return path.suffix == ".py" and (path.stem.startswith("test_") or path.stem.endswith("_test"))


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes().replace(b"\r\n", b"\n")
    except OSError:
        # pytest reports an unreadable Python file when it collects it.
        return b""


def _entries_of(
    path: Path, name: str, selectors: list[str], engine: str, batch: Batch
) -> Iterator[Entry]:
    if path.suffix not in YAML_SUFFIXES:
        yield Entry(name, None)
        return
    try:
        cases = read_cases(path)
    except UnreadableError as error:
        yield Entry(name, 0, error.line, error=f"{name}:{error.line}: {error.reason}")
        return
    wanted = {_index(selector, name, len(cases)) for selector in selectors}
    for index, (line, outline) in enumerate(cases):
        if (not wanted or index in wanted) and outline.matches(
            batch.options.name_filter, path.stem
        ):
            key, uncached = keys.systems_needed(engine, outline)
            yield Entry(name, index, line, outline.name, key, uncached)


def _index(selector: str, name: str, count: int) -> int:
    if not selector.isdecimal() or len(selector) > 9 or int(selector) >= count:
        raise InputError(
            f"{name}::{selector} is not a case: the file has {counted(count, 'case')}, "
            "numbered from 0"
        )
    return int(selector)
