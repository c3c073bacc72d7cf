"""Measure coverage in each process. The supervisor's command combines the pieces."""

import os

import coverage

from lowtide.core.protocol.messages import COVERAGE_PIECE, Job
from lowtide.core.worker.probe import Probe


class Coverage(Probe):
    """Measures from before the country is imported, and each process saves a piece of its own."""

    def __init__(self, job: Job) -> None:
        data_file = os.path.join(job.scratch, COVERAGE_PIECE)
        # With no sources given, the project's own coverage settings choose them.
        sources = list(job.setup.coverage or ()) or None
        self._measurement = coverage.Coverage(data_file, data_suffix=True, source=sources)
        self._measurement.start()

    def close(self) -> None:
        # A plugin's measurement, such as pytest-cov's, may have been started inside ours.
        while measurement := coverage.Coverage.current():
            measurement.stop()
            measurement.save()


create = Coverage
