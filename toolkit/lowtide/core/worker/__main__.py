"""The process that imports the country: `python -m lowtide.core.worker DESCRIPTOR`."""

import atexit
import gc
import logging
import os
import socket
import sys

from lowtide.core.config.errors import InputError
from lowtide.core.engines import load_engine
from lowtide.core.protocol.channel import Channel
from lowtide.core.protocol.messages import Job, Refused, Started
from lowtide.core.worker.checkout import enter_checkout
from lowtide.core.worker.probe import load_probes
from lowtide.core.worker.serving import dump_stacks_to, flush_output
from lowtide.core.worker.session import Session


def main(descriptor: str) -> None:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    job = channel.receive()
    if not isinstance(job, Job):
        return
    log = channel.descriptors.popleft()
    dump_stacks_to(log)
    channel.send(Started(os.getpid()))
    if not job.setup.is_unaided:
        # Loading allocates a great deal that all stays alive, so collecting would only cost time.
        gc.disable()
    if job.checkout:
        enter_checkout(job.checkout)
    probes = load_probes(job)
    level = logging.DEBUG if job.batch.options.verbose else logging.WARNING
    logging.basicConfig(level=level, stream=sys.stdout)
    try:
        finished = Session(job, load_engine(job.engine), probes, channel, log).run()
    except InputError as error:
        channel.send(Refused(str(error)))
        return
    for probe in probes:
        probe.close()
    atexit._run_exitfuncs()
    flush_output()
    channel.send(finished)


if __name__ == "__main__":
    main(*sys.argv[1:])
    # Freeing a large heap object by object takes minutes, and the kernel does it at once.
    os._exit(0)
