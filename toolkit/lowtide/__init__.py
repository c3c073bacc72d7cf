"""Run PolicyEngine and OpenFisca YAML suites inside a memory budget.

The public names are `run_tests` and the modules `lowtide.plugin`, `lowtide.testing` and
`lowtide.nox`. Every other module is internal.
"""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any

from lowtide.core.config.origin import VERSION

__all__ = ["__version__", "run_tests"]
__version__ = VERSION


def run_tests(
    system: Any,
    paths: str | PathLike[str] | Iterable[str | PathLike[str]],
    options: Mapping[str, Any] | None = None,
) -> int:
    """Run YAML tests in this process as the engine's `run_tests` does, and release each case.

    `options` are the engine's own, plus `reform_cache_size`: a whole number or "unbounded".
    Returns pytest's exit status.
    """
    # Imported late, because a noxfile imports this package where pytest is not installed.
    from lowtide.core.worker.embedded import run_in_this_process

    return run_in_this_process(system, paths, options or {})
