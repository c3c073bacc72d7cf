"""Time `lowtide run` beside the engine's own command, in a country's checkout and environment."""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent


def children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command):
    """Return a command's wall time and its CPU time."""
    started, cpu = time.monotonic(), children_cpu()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode > 1:
        sys.exit(f"{done.stdout}{done.stderr}\nOnly a suite that runs can be compared.")
    return time.monotonic() - started, children_cpu() - cpu


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package")
    parser.add_argument("paths", nargs="+")
    parser.add_argument("--repeat", type=int, default=3)
    options = parser.parse_args()
    engine = "policyengine-core" if options.package.startswith("policyengine") else "openfisca"
    arguments = [*options.paths, "-c", options.package]
    theirs, ours = [], []
    # In turn, so that a drift in the machine's speed touches both alike.
    for _ in range(options.repeat):
        theirs.append(timed([BIN / engine, "test", *arguments]))
        # A new folder each time: lowtide would otherwise plan by the last run's durations.
        with tempfile.TemporaryDirectory() as out:
            ours.append(
                timed([sys.executable, "-P", "-m", "lowtide", "run", *arguments, "--out", out])
            )
    for position, what in enumerate(("wall", "CPU")):
        engine, own = (statistics.median(x[position] for x in side) for side in (theirs, ours))
        print(f"{what}: engine {engine:.2f} s, lowtide {own:.2f} s, {own / engine:.2f} times")


if __name__ == "__main__":
    main()
