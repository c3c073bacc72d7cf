"""Time `lowtide run` beside the engine's own command, in a country's checkout and environment."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent


def timed(command):
    started = time.monotonic()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}{done.stderr}\nOnly a passing suite can be compared.")
    return time.monotonic() - started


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
            ours.append(timed([BIN / "lowtide", "run", *arguments, "--out", out]))
    engine_time, our_time = statistics.median(theirs), statistics.median(ours)
    print(
        f"engine {engine_time:.2f} s, lowtide {our_time:.2f} s, {our_time / engine_time:.2f} times"
    )


if __name__ == "__main__":
    main()
