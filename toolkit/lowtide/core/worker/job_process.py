"""The life of a process that takes one job, from its first message to its last."""

import atexit
import gc
import logging
import os
import sys

from lowtide.core.config.errors import InputError
from lowtide.core.engines import load_engine
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Job, Refused, Started
from lowtide.core.worker.checkout import enter_checkout
from lowtide.core.worker.country import Country
from lowtide.core.worker.probe import load_probe
from lowtide.core.worker.serving import dump_stacks_to, flush_output
from lowtide.core.worker.session import Session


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
