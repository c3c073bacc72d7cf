"""Run this checkout's lowtide in an environment with a real engine, and read its figures."""

import json
import os
import subprocess
import sys
from pathlib import Path

from lowtide.tools.compare.environments import parse_engine, prepare

HERE = Path(__file__).resolve().parent
OUT = HERE.parent / "lowtide-results" / "benchmark"
# The watchdog still stops a command before this machine runs out of memory.
UNCAPPED = ["--memory", "1000GiB", "--"]
# Both countries' tests import it, and neither package asks for it.
HYPOTHESIS = "hypothesis==6.177.3"


def environment(core, *requirements):
    return prepare(parse_engine(core, "policyengine_core"), [*requirements, "jinja2==3.1.6"])


def with_lowtide(*beside):
    path = os.pathsep.join(map(str, [HERE.parent / "toolkit", HERE, *beside]))
    return os.environ | {"PYTHONPATH": path}


def lowtide(python, name, command, arguments, cwd, beside=(), **env):
    words = [python, "-P", "-m", "lowtide", command, "--out", OUT / name, *arguments]
    done = subprocess.run(words, cwd=cwd, env=with_lowtide(*beside) | env)
    if done.returncode not in (0, 1):
        sys.exit(f"{name} did not finish")
    return read_run(name)


def read_run(name):
    results = json.loads((OUT / name / "results.json").read_text())
    return {**results["runs"][0], "exit_code": results["exit_code"]}


def figures(run):
    peak = run["peak_bytes"] / 2**20
    return f"{peak:,.0f} MiB, {run['cpu_seconds']:,.0f} s CPU, {run['wall_seconds']:,.0f} s wall"
