"""Combine the coverage that workers, or shards, measured."""

import importlib.util
import io
from collections.abc import Sequence
from pathlib import Path

from lowtide.core.config.errors import InputError
from lowtide.core.config.scratch import scratch_folder
from lowtide.core.protocol.messages import COVERAGE_PIECE
from lowtide.core.results.events import CoverageTotal
from lowtide.core.results.folder import OutFolder

FILES = DATA, XML = ("coverage.data", "coverage.xml")


def require_coverage() -> None:
    if not importlib.util.find_spec("coverage"):
        raise InputError("coverage needs coverage.py in this environment: pip install coverage")


def pieces_in(scratch: Path) -> list[Path]:
    return sorted(scratch.glob(f"{COVERAGE_PIECE}.*"))


def combine(pieces: Sequence[Path], out: OutFolder, *, is_whole: bool) -> CoverageTotal:
    """Combine the pieces into one total. `fail_under` applies only to a whole suite."""
    import coverage
    from coverage.results import should_fail_under

    with scratch_folder() as scratch:
        combined, xml = Path(scratch, DATA), Path(scratch, XML)
        measurement = coverage.Coverage(str(combined))
        least, precision = measurement.config.fail_under, measurement.config.precision
        try:
            measurement.combine(list(map(str, pieces)), strict=True, keep=True)
            measurement.save()
            # The name of a data file changes when the project's settings ask for parallel ones.
            out.write(DATA, Path(measurement.get_data().data_filename()).read_bytes())
            total = measurement.report(file=io.StringIO(), ignore_errors=True)
            measurement.xml_report(outfile=str(xml), ignore_errors=True)
        except coverage.CoverageException as error:
            return CoverageTotal(None, least if is_whole and least else None, str(error))
        out.write(XML, xml.read_bytes())
    return CoverageTotal(
        total, least if is_whole and should_fail_under(total, least, precision) else None
    )
