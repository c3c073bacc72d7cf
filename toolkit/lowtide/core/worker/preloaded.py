"""A country that is loaded and made ready before it is known which cases will run."""

from lowtide.core.engines.adapter import Engine
from lowtide.core.protocol.messages import Job
from lowtide.core.worker.country import Country
from lowtide.core.worker.open_files import OpenFiles
from lowtide.core.worker.release import Release


class Preloaded:
    """A country that is loaded and settled before pytest starts, as if there were no conftests.

    A session whose conftests do run code undoes them, and takes them again.
    """

    def __init__(self, engine: Engine, job: Job) -> None:
        self.engine = engine
        self.open_files = OpenFiles()
        self.country = country = Country(engine, job)
        self.baseline_as_loaded = country.baseline
        country.settle(python_comes_first=False)
        country.choose_shortcuts()
        assert country.modules
        country.modules.finish_loading()
        # Finding them touches every value, and a fork would get its own copy of each page.
        self.lists = country.lists
        release = Release(engine, 0, use_shortcuts=country.use_shortcuts)
        release.prepare(country.baseline, country.exposed)
        # Conftests get an untouched engine.
        country.use_shortcuts(on=False)
        self.cache = release.cache
