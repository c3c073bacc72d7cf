"""Measure one batch in several ways, in turn, in the environment of its country.

Every timed run has one worker. Give the batch as for `lowtide run`, after `--`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from small_suite import children_cpu

from lowtide.cli import parse
from lowtide.core.command.batches import make_plans

WAYS = ("engine", "reference", "plain", "record", "arrays")


def measure(name, arguments, **variables):
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-P", "-m", "lowtide", "run", *arguments, "--out", out]
        before = children_cpu()
        subprocess.run(command, env=os.environ | variables, capture_output=True)
        cpu, results = children_cpu() - before, json.loads(Path(out, "results.json").read_text())
        journal = sum(file.stat().st_size for file in Path(out).glob("journals/*"))
    (run,) = results["runs"]
    outcomes = [case["outcome"] for case in run["cases"]]
    print(
        f"{name}: {outcomes.count('passed')} of {len(outcomes)} passed,"
        f" exit {results['exit_code']}, CPU {cpu:.1f} s,"
        f" in cases {sum(case['cpu_seconds'] for case in run['cases']):.1f} s,"
        f" loading {run['load_seconds']:.1f} s, peak {run['peak_bytes'] / 2**20:,.0f} MiB,"
        f" journal {journal / 2**20:.1f} MiB",
        flush=True,
    )


def measure_the_engine(arguments):
    ((plan, _),) = make_plans(parse("run", arguments), {})
    program = "openfisca" if plan.engine == "openfisca_core" else "policyengine-core"
    paths = [target.path for target in plan.targets]
    command = [Path(sys.executable).with_name(program), "test", *paths, "-c", plan.batch.country]
    before = children_cpu()
    done = subprocess.run(command, capture_output=True)
    print(f"engine: exit {done.returncode}, CPU {children_cpu() - before:.1f} s", flush=True)


def compare_arrays(arguments):
    """Compare every array that the cases calculate, with and without `--exact`."""
    search = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")]))
    found = []
    for flags in ([], ["--exact"]):
        with tempfile.NamedTemporaryFile("r") as file:
            variables = {"PYTEST_PLUGINS": "value_probe", "VALUE_PROBE": file.name}
            variables |= {"PYTHONPATH": search, "PYTHONHASHSEED": "1"}
            measure(" ".join(["arrays", *flags]), [*arguments, *flags], **variables)
            found.append({case: rest for case, *rest in map(json.loads, file)})
    ours, exact = found
    differing = [case for case in ours | exact if ours.get(case) != exact.get(case)]
    count = sum(count for count, _ in exact.values())
    print(f"{count:,} arrays in {len(exact):,} cases. These cases differ: {differing}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=["engine", "plain"])
    parser.add_argument("--reference", help="the toolkit folder of another checkout of lowtide")
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    alone = [*options.arguments, "--workers=1"]
    for way in options.ways:
        if way == "engine":
            measure_the_engine(options.arguments)
        elif way == "reference":
            measure(way, alone, PYTHONPATH=options.reference)
        elif way == "arrays":
            compare_arrays(options.arguments)
        else:
            measure(way, [*alone, "--record"] if way == "record" else alone)


if __name__ == "__main__":
    main()
