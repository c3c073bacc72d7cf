"""Measure coverage in each process. The supervisor combines the pieces."""

import os
import sys
from collections.abc import Sequence

PIECE = "coverage-piece"


def start(sources: Sequence[str], scratch: str) -> None:
    import coverage

    data_file = os.path.join(scratch, PIECE)
    # With no sources given, the project's own coverage settings choose them.
    coverage.Coverage(data_file, data_suffix=True, source=list(sources) or None).start()


def save() -> None:
    """Save whatever is being measured, pytest-cov's data included, before a sudden exit."""
    module = sys.modules.get("coverage")
    while module and (measurement := module.Coverage.current()):
        measurement.stop()
        measurement.save()
