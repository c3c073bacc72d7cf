"""The process that imports the country: `python -m lowtide.worker DESCRIPTOR LOG`."""

import atexit
import contextlib
import gc
import logging
import os
import socket
import sys

from lowtide.channel import Channel
from lowtide.engines import load_engine
from lowtide.errors import InputError
from lowtide.job import Job
from lowtide.worker import coverage_data
from lowtide.worker.country import Country
from lowtide.worker.serving import dump_stacks_to
from lowtide.worker.session import Session


def main(descriptor: str, log: str) -> None:
    channel = Channel(socket.socket(fileno=int(descriptor)))
    dump_stacks_to(log)
    message = channel.receive()
    if message is None:
        return
    channel.send("started", pid=os.getpid())
    job = Job.from_json(message["job"])
    if job.setup.mode != "unaided":
        # Loading allocates a great deal that all stays alive, so collecting would only cost time.
        gc.disable()
    if job.setup.coverage is not None:
        coverage_data.start(job.setup.coverage, job.scratch)
    level = logging.DEBUG if job.batch.options.verbose else logging.WARNING
    logging.basicConfig(level=level, stream=sys.stdout)
    try:
        engine = load_engine(job.engine)
        status, failures = Session(job, engine, Country(engine, job), channel, log).run()
    except InputError as error:
        channel.send("refused", message=str(error))
        return
    coverage_data.save()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(ValueError):
            stream.flush()
    channel.send("finished", status=status, failures=failures)


if __name__ == "__main__":
    main(*sys.argv[1:])
    # Freeing a large heap object by object takes minutes, and the kernel does it at once.
    os._exit(0)
