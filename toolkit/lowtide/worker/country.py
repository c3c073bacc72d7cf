"""Load the country's baseline system, once where that is safe."""

import traceback

from lowtide.engines.adapter import Engine, System
from lowtide.engines.reuse import ImportedSystem
from lowtide.errors import InputError
from lowtide.job import Job


class Country:
    def __init__(self, engine: Engine, job: Job) -> None:
        self._engine = engine
        self._batch = job.batch
        self._imported: ImportedSystem | None = None
        options = job.batch.options
        # Extensions and reforms given to the command are applied to the baseline in place.
        may_reuse = job.setup.mode != "unaided" and not options.extensions and not options.reforms
        try:
            if may_reuse:
                self._imported = ImportedSystem(engine, job.batch.country)
        except (Exception, SystemExit) as error:
            raise self._unloadable(error) from None
        self.exposed: System | None = self._imported and self._imported.system
        self.baseline: System = self.exposed
        if self.baseline is None:
            self.build_own()

    @property
    def is_shared(self) -> bool:
        """Whether the baseline is the system that the country's own module exposes."""
        return self._imported is not None

    def has_changed(self) -> bool:
        return self._imported is not None and not self._imported.is_unchanged()

    def build_own(self) -> None:
        self._imported = None
        batch = self._batch
        try:
            self.baseline = self._engine.load_system(
                batch.country, list(batch.options.extensions), list(batch.options.reforms)
            )
        except (Exception, SystemExit) as error:
            raise self._unloadable(error) from None

    def _unloadable(self, error: BaseException) -> InputError:
        traceback.print_exception(error)
        # The engines wrap the real cause in an error whose text is a whole traceback.
        while error.__context__ and "Traceback (most recent call last)" in str(error):
            error = error.__context__
        reason = " ".join(f"{type(error).__name__}: {error}".split())
        return InputError(f"cannot load the country {self._batch.country!r}: {reason}")
