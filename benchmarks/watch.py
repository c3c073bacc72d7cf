"""Time the step from an edit to the verdict of `lowtide run FILE`, while `lowtide watch` runs.

Run it in a country's checkout and environment. It puts every file back as it was.
"""

import argparse
import contextlib
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

LOWTIDE = [sys.executable, "-P", "-m", "lowtide"]
FORMULA = re.compile(r"(?m)^    def formula\w*\(.*\):\n(?!\s*['\"])")
NUMBER = re.compile(r"(?m)^(\s+(?:\d{4}-\d\d-\d\d|value): \d[\d_]*)$")


@contextlib.contextmanager
def edited(file, change):
    before = file.read_bytes()
    file.write_text(change(before.decode()))
    try:
        yield
    finally:
        file.write_bytes(before)


@contextlib.contextmanager
def added(file, text):
    with file.open("x") as opened:
        opened.write(text)
    try:
        yield
    finally:
        file.unlink()


def with_a_statement(text):
    return FORMULA.sub(lambda heading: f"{heading[0]}        unused = 1\n", text, count=1)


def time_a_run(file, arguments, *, must_be_warm=True):
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        command = [*LOWTIDE, "run", file, *arguments, "--out", out]
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.monotonic() - started
        if done.returncode > 1 or must_be_warm != (
            "keeps loaded" in Path(out, "summary.md").read_text()
        ):
            sys.exit(done.stdout + done.stderr)
    return seconds


def wait_until_idle(watch):
    """Wait as a person who reads the result does, until the watch has stopped using the CPU."""

    def cpu():
        with contextlib.suppress(psutil.Error):
            return sum(sum(x.cpu_times()[:2]) for x in (watch, *watch.children(recursive=True)))

    before, now = None, cpu()
    while None in (before, now) or abs(now - before) > 0.1:
        time.sleep(0.6)
        before, now = now, cpu()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package")
    parser.add_argument("tests", type=Path)
    parser.add_argument("--files", type=int, default=20)
    parser.add_argument("--no-fork", action="store_true")
    options, chance = parser.parse_args(), random.Random(1)
    arguments = ["-c", options.package, *(["--no-fork"] if options.no_fork else [])]
    files = chance.sample(sorted(options.tests.rglob("*.yaml")), options.files)
    package = Path(options.package)
    code = [x for x in sorted(package.glob("[mv]*/**/*.py")) if FORMULA.search(x.read_text())]
    by_name = {file.stem: file for file in code}
    parameters = sorted(package.glob("parameters/**/*.yaml"))
    chance.shuffle(parameters)
    parameter = next(file for file in parameters if NUMBER.search(file.read_text()))
    time_a_run(files[0], arguments, must_be_warm=False)  # This one compiles the bytecode.
    print(f"cold: {time_a_run(files[0], arguments, must_be_warm=False):.1f} s", flush=True)
    times = {"a case file": [], "a formula": []}
    # A watch of one small file, so that its own reruns do not grow with each file that is timed.
    command = [*LOWTIDE, "watch", min(files, key=lambda file: file.stat().st_size), *arguments]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as watch:
        try:
            wait_until_idle(watch)
            for file in files:
                formula = by_name.get(file.stem) or chance.choice(code)
                for kind, target, change in (
                    ("a case file", file, lambda text: f"{text}\n# An edit.\n"),
                    ("a formula", formula, with_a_statement),
                ):
                    with edited(target, change):
                        times[kind].append(time_a_run(file, arguments))
                    wait_until_idle(watch)
            for kind, seconds in times.items():
                print(f"{kind}: median {statistics.median(seconds):.1f} s", flush=True)
            with edited(parameter, lambda text: NUMBER.sub(r"\g<1>1", text, count=1)):
                print(f"a parameter: {time_a_run(files[0], arguments):.1f} s")
            wait_until_idle(watch)
            with added(code[0].with_name("a_new_variable.py"), "NOTHING = 0\n"):
                print(f"a new file of variables: {time_a_run(files[0], arguments):.1f} s")
        finally:
            watch.terminate()


if __name__ == "__main__":
    main()
