"""The process that imports the country: `python -m lowtide.core.worker DESCRIPTOR`."""

import os
import socket
import sys

from lowtide.core.protocol.channel import Channel
from lowtide.core.worker.job_process import do_the_job

if __name__ == "__main__":
    do_the_job(Channel(socket.socket(fileno=int(sys.argv[1]))))
    # Freeing a large heap object by object takes minutes, and the kernel does it at once.
    os._exit(0)
