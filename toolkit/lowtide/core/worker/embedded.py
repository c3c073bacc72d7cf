"""Release and the cache inside a pytest session that someone else owns."""

import gc
import os
from collections.abc import Generator, Iterable, Mapping
from typing import Any

import pytest

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import (
    DEFAULT_CACHE_SIZE,
    CacheSize,
    cache_label,
    counted,
    parse_cache_size,
)
from lowtide.core.engines import engine_behind, load_engine
from lowtide.core.worker.release import Release

NAME = "lowtide-release"


class Embedded:
    """Attaches `Release` once it is known which engine's cases were collected."""

    def __init__(self, size: CacheSize) -> None:
        self._size = size
        self._release: Release | None = None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        package = next(filter(None, map(engine_behind, session.items)), None)
        if package and not session.config.option.collectonly:
            try:
                engine = load_engine(package)
                cases = list(filter(engine.is_case, session.items))
                engine.check_case(cases[0])
                plain = next(filter(engine.names_no_reform, cases), None)
                self._release = Release(engine, self._size)
                self._release.prepare(plain and engine.baseline_of(plain))
            except InputError as error:
                raise pytest.UsageError(str(error)) from None
            session.config.pluginmanager.register(self._release)
        return (yield)

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if release := self._release:
            reforms = release.cache.reforms
            counts = [
                counted(reforms.builds + release.uncached_builds, "build"),
                counted(reforms.hits, "hit"),
                counted(reforms.evictions, "eviction"),
            ]
            if release.cache.survivors:
                counts.append(f"{release.cache.survivors} evicted but still alive")
            size = cache_label(self._size)
            terminalreporter.write_line(f"lowtide: reform cache size {size}: {', '.join(counts)}")

    def pytest_unconfigure(self) -> None:
        # The caller's process lives on, so what was frozen must be collectable again.
        if self._release:
            self._release.cache.clear()
            gc.unfreeze()


class _Opener:
    def __init__(self, size: CacheSize) -> None:
        self._size = size

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: pytest.Config) -> None:
        config.pluginmanager.register(Embedded(self._size), NAME)


def run_in_this_process(
    system: Any,
    paths: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    options: Mapping[str, Any],
) -> int:
    package = engine_behind(system)
    if package is None:
        raise TypeError(f"expected a PolicyEngine or OpenFisca system, not {type(system).__name__}")
    engine = load_engine(package)
    options = dict(options)
    size = parse_cache_size(options.pop("reform_cache_size", DEFAULT_CACHE_SIZE))
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    arguments = [
        *engine.pytest_arguments(options),
        *engine.never_stop,
        *(os.fspath(path) for path in listed),
    ]
    return int(pytest.main(arguments, [engine.pytest_plugin(system, options), _Opener(size)]))
