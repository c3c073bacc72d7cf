"""Time `lowtide review` beside `run --affected-since`, after one edit to a country's checkout.

Run it in the checkout, which must have no other change. Give the batch after `--`.
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

from runs import OUT, figures

LOWTIDE = [sys.executable, "-P", "-m", "lowtide"]
FOLDER = OUT / "review-time"
MEMORY = "--memory=4GiB"


def measure(name, *words):
    """Run a command under `reproduce`, which meters all its processes, and return its seconds."""
    command = [*LOWTIDE, *words, MEMORY, "--out", FOLDER / name]
    subprocess.run([*LOWTIDE, "reproduce", MEMORY, "--out", FOLDER / "meter", "--", *command])
    (run,) = json.loads((FOLDER / "meter/results.json").read_text())["runs"]
    if not run["complete"]:
        sys.exit(f"{name} did not finish")
    print(f"{name}: {figures(run)}", flush=True)
    return run["wall_seconds"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("old", help="the text to replace")
    parser.add_argument("new")
    parser.add_argument("--keep-record", action="store_true", help="use the last call's record")
    text = "an option for the review alone, as in --reviewing=--mutation-time=0"
    parser.add_argument("--reviewing", action="append", default=[], help=text)
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    # `reproduce` would draw a seed for each command, and another seed looks like a change.
    os.environ.setdefault("PYTHONHASHSEED", "1")
    original = options.file.read_bytes()
    if options.old.encode() not in original:
        sys.exit(f"{options.file} does not contain {options.old}")
    if not options.keep_record:
        measure("record", "run", *options.arguments, "--record")
    selecting = [*options.arguments, "--affected-since", FOLDER / "record"]
    options.file.write_bytes(original.replace(options.old.encode(), options.new.encode()))
    try:
        run = measure("run", "run", *selecting)
        review = measure("review", "review", *selecting, "--against", "HEAD", *options.reviewing)
    finally:
        options.file.write_bytes(original)
    print(f"The review took {review / run:.2f} times as long.")


if __name__ == "__main__":
    main()
