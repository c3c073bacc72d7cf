"""Turn a batch into a plan: every case, its reform key, and what each cache size would build."""

import gc
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import CacheSize, counted
from lowtide.core.plan import keys
from lowtide.core.plan.batch import (
    YAML_SUFFIXES,
    Batch,
    CaseId,
    Layout,
    Target,
    line_of,
    locate,
    walk,
)
from lowtide.core.plan.casefile import UnreadableError, read_cases
from lowtide.core.plan.files import content_of, digest_of_bytes
from lowtide.core.plan.lru import Lru


@dataclass(frozen=True, slots=True)
class PlannedCase:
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
    def is_case(self) -> bool:
        return self.index is not None

    @property
    def id(self) -> str:
        return str(CaseId(self.path, self.index))


@dataclass(frozen=True)
class Plan:
    batch: Batch
    engine: str
    targets: Sequence[Target]
    layout: Layout
    files: Mapping[str, Path]
    """Every test file that was found, even one from which no case was selected."""
    contents: Mapping[str, str]
    """The digest of each of those files when the plan was made."""
    entries: Sequence[PlannedCase]
    digest: str
    """Changes with the cases and with their files' content, but not with the machine."""
    warnings: Sequence[str] = ()

    @property
    def target_names(self) -> list[str]:
        return [self.layout.name(target.path) + target.suffix for target in self.targets]


def make_plan(batch: Batch) -> Plan:
    engine = keys.engine_of_country(batch.country)
    targets, layout = locate(batch)
    digest = hashlib.sha256(json.dumps([batch.country, batch.options.deciding()]).encode())
    files = _files(targets, layout)
    entries: list[PlannedCase] = []
    contents: dict[str, str] = {}
    with collector_off():
        for path, selectors in files.items():
            # Read first, so that an edit at any later moment shows as a difference.
            name, content = layout.name(path), content_of(path)
            contents[name] = digest_of_bytes(content)
            found = list(entries_of(path, name, selectors, engine, batch))
            entries += found
            digest.update(json.dumps([entry.id for entry in found]).encode())
            if found and not found[0].error:
                digest.update(content)
    idle = [] if batch.narrowed else _idle(targets, Layout(layout.bases, batch.exclude))
    warnings = [f"exclude has {p!r}, which matches nothing." for p in idle]
    names = {layout.name(path): path for path in files}
    return Plan(
        batch, engine, targets, layout, names, contents, entries, digest.hexdigest()[:16], warnings
    )


@contextmanager
def collector_off() -> Iterator[None]:
    """Turn the garbage collector off, for work that makes many objects and little garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def predicted_builds(cases: Sequence[PlannedCase], size: CacheSize) -> int:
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


def _idle(targets: Sequence[Target], layout: Layout) -> list[str]:
    everything = Layout(layout.bases)
    paths = [path for t in targets for path in walk(t.path, everything)] if layout.exclude else []
    return [p for p in layout.exclude if not any(map(Layout(layout.bases, [p]).excludes, paths))]


def _is_python_test(path: Path) -> bool:
    return path.suffix == ".py" and (path.stem.startswith("test_") or path.stem.endswith("_test"))


def entries_of(
    path: Path, name: str, selectors: list[str], engine: str, batch: Batch
) -> Iterator[PlannedCase]:
    if path.suffix not in YAML_SUFFIXES:
        yield PlannedCase(name, None)
        return
    try:
        cases = read_cases(path)
    except UnreadableError as error:
        yield PlannedCase(name, 0, error.line, error=f"{name}:{error.line}: {error.reason}")
        return
    lines = [line for line, _ in cases]
    wanted = {index for selector in selectors for index in _indexes(selector, name, lines)}
    for index, (line, outline) in enumerate(cases):
        if (not wanted or index in wanted) and outline.matches(
            batch.options.name_filter, path.stem
        ):
            key, uncached = keys.systems_needed(engine, outline)
            yield PlannedCase(name, index, line, outline.name, key, uncached)


def _indexes(selector: str, name: str, lines: Sequence[int]) -> list[int]:
    count = len(lines)
    if (line := line_of(selector)) is not None:
        start = max((start for start in lines if start <= line), default=None)
        if start is None:
            raise InputError(f"{name}:{line} is not a case: none starts at or above that line")
        return [index for index in range(count) if lines[index] == start]
    if not selector.isdecimal() or len(selector) > 9 or int(selector) >= count:
        raise InputError(
            f"{name}::{selector} is not a case: the file has {counted(count, 'case')}, "
            "numbered from 0"
        )
    return [int(selector)]
