"""The life of a process that takes one job, from its first message to its last."""

import atexit
import gc
import logging
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from lowtide.core.config.errors import InputError
from lowtide.core.config.origin import PACKAGE
from lowtide.core.engines import load_engine
from lowtide.core.plan.files import installed_package
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Checkout, Job, Refused, Started
from lowtide.core.worker.country import Country
from lowtide.core.worker.probe import load_probe
from lowtide.core.worker.serving import dump_stacks_to, flush_output
from lowtide.core.worker.session import Session

_STANDARD_LIBRARY = Path(os.__file__).resolve().parent


def prepare_to_load(job: Job) -> None:
    if not job.setup.is_unaided:
        # Loading allocates a great deal that all stays alive, so collecting would only cost time.
        gc.disable()
    if job.checkout:
        enter_checkout(job.checkout)
    level = logging.DEBUG if job.batch.options.verbose else logging.WARNING
    logging.basicConfig(level=level, stream=sys.stdout)


def do_the_job(channel: Channel, country: Country | None = None) -> None:
    job = channel.receive()
    if not isinstance(job, Job):
        return
    log = channel.descriptors.popleft()
    dump_stacks_to(log)
    channel.send(Started(os.getpid()))
    if not country:
        prepare_to_load(job)
    probes = [load_probe(name, job) for name in job.setup.probes]
    try:
        engine = country.engine if country else load_engine(job.engine)
        finished = Session(job, engine, probes, channel, log, country).run()
    except InputError as error:
        channel.send(Refused(str(error)))
        return
    for probe in probes:
        probe.close()
    atexit._run_exitfuncs()
    flush_output()
    channel.send(finished)


def enter_checkout(checkout: Checkout) -> None:
    """Make relative paths and imports lead into the checkout instead of the working tree."""
    finder = _CheckoutFinder(Path(checkout.working_tree), Path(checkout.folder))
    folder = finder.counterpart(Path.cwd()) or Path(checkout.folder)
    folder.mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    sys.meta_path.insert(0, finder)


class _CheckoutFinder:
    """An editable install would supply any module that the revision lacks, so this comes first."""

    def __init__(self, working_tree: Path, checkout: Path) -> None:
        self._working_tree = working_tree
        self._checkout = checkout

    def counterpart(self, path: Path) -> Path | None:
        """Return the checkout's version of a path, or None if it is not the working tree's."""
        real = path.resolve()
        if not real.is_relative_to(self._working_tree) or installed_package(real):
            return None
        # lowtide, the checkout and even Python itself may be kept inside the repository.
        if any(map(real.is_relative_to, (PACKAGE.resolve(), self._checkout, _STANDARD_LIBRARY))):
            return None
        return self._checkout / real.relative_to(self._working_tree)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        others = [each for each in sys.meta_path if each is not self and hasattr(each, "find_spec")]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec is None:
            return None
        places = [*(spec.submodule_search_locations or ())]
        if not places and spec.has_location and spec.origin:
            places = [spec.origin]
        if not places or (there := self.counterpart(Path(places[0]))) is None:
            return spec
        if found := PathFinder.find_spec(name, [str(there.parent)]):
            return found
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
