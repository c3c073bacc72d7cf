"""Combine the coverage that the workers measured."""

import importlib.util
import io
import shutil
from pathlib import Path

from lowtide.errors import InputError
from lowtide.folder import OutFolder
from lowtide.report.document import Text
from lowtide.worker.coverage_data import PIECE

FILE = "coverage.data"


def require_coverage() -> None:
    if not importlib.util.find_spec("coverage"):
        raise InputError("--coverage needs coverage.py in this environment: pip install coverage")


def combine(scratch: Path, out: OutFolder) -> Text:
    import coverage

    combined = scratch / FILE
    try:
        measurement = coverage.Coverage(str(combined))
        measurement.combine([str(piece) for piece in scratch.glob(f"{PIECE}.*")], strict=True)
        measurement.save()
        shutil.copyfile(combined, out.claim(FILE))
        total = measurement.report(file=io.StringIO(), ignore_errors=True)
    except coverage.CoverageException as error:
        return Text(f"No coverage was measured: {error}", "bad")
    return Text(f"Coverage: {total:.1f}%. Details: coverage report --data-file {out.path / FILE}")
