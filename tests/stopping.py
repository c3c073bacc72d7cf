"""Run lowtide, and stop it at one of its steps in a folder: `stopping.py HOW STEP FOLDER WORD...`

A step is a write, a rename or a delete. With step 0 nothing is stopped, and they are counted.
"""

import errno
import os
import resource
import signal
import sys

from lowtide.cli import main
from lowtide.core.results.journal import Journal

how, last, folder, *words = sys.argv[1:]
steps = 0


def step(needs_room):
    global steps
    steps += 1
    if how == "kill" and steps == int(last):
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "full" and 0 < int(last) <= steps:
        # From here on no file can grow, in this process or in any that it starts.
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        if needs_room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), folder)


def audit(event, arguments):
    changes = event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.truncate")
    if event == "open" and not isinstance(arguments[0], int):
        changes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
    if changes and os.path.abspath(arguments[0]).startswith(os.path.abspath(folder) + "/"):
        step(needs_room=event == "os.mkdir")


def write(journal, event, write=Journal.write):
    # How many samples there are depends on the clock.
    if type(event).__name__ != "Sample":
        step(needs_room=False)
    write(journal, event)


sys.addaudithook(audit)
Journal.write = write
code = main(words)
print(f"steps: {steps}")
sys.exit(code)
