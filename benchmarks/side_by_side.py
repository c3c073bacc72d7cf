"""Run lowtide beside a reference on the same cases, and check that they agree."""

import argparse
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from lowtide.compare.environments import parse_engine, prepare

HERE = Path(__file__).resolve().parent
OUT = HERE.parent / "lowtide-results" / "benchmark"
STATES = [f"baseline/gov/states/{state}" for state in ("ny", "oh", "ok")]


@dataclass(frozen=True)
class Workload:
    country: str
    version: str
    paths: list[str]
    memory: str
    core: str = "3.49.22"
    reference: str | None = "engine"
    """The engine's own command, `run --exact` where that cannot finish, or nothing."""


WORKLOADS = {
    "uk-small": Workload("uk", "3.4.6", ["reforms/cps", "baseline/gov/hmrc/vat"], "3GiB"),
    "uk": Workload("uk", "3.4.6", ["."], "3GiB"),
    "us-states": Workload("us", "2.145.7", STATES, "4GiB"),
    "us-old-states": Workload("us", "2.23.4", STATES, "6GiB", core="3.32.12"),
    "us-reforms": Workload(
        "us", "2.145.7", ["contrib/states/ri", "contrib/ctc"], "2.5GiB", reference="exact"
    ),
    "us-contrib": Workload("us", "2.145.7", ["contrib/states"], "4GiB", reference=None),
}


def environment(core, *requirements):
    python = prepare(parse_engine(core, "policyengine_core"), [*requirements, "jinja2==3.1.6"])
    return python, next(python.parents[1].glob("lib/*/site-packages"))


def lowtide(python, name, command, arguments, cwd, **env):
    path = os.pathsep.join([str(HERE.parent / "toolkit"), str(HERE)])
    words = [python, "-P", "-m", "lowtide", command, "--out", OUT / name, *arguments]
    done = subprocess.run(words, cwd=cwd, env={**os.environ, "PYTHONPATH": path, **env})
    if done.returncode not in (0, 1):
        sys.exit(f"{name} did not finish")
    return json.loads((OUT / name / "results.json").read_text())["runs"][0]


def probe_file(name):
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / name).write_text("")
    return OUT / name


def read_probe(file, site):
    rows = map(json.loads, file.read_text().splitlines())
    return {case.removeprefix(f"{site}/"): rest for case, *rest in rows}


def outcomes(run):
    return {case["id"]: [case["outcome"]] for case in run["cases"]}


def figures(run):
    peak = run["peak_bytes"] / 2**20
    return f"{peak:,.0f} MiB, {run['cpu_seconds']:,.0f} s CPU, {run['wall_seconds']:,.0f} s wall"


def measure(name, workload):
    package = f"policyengine_{workload.country}"
    python, site = environment(
        workload.core, f"{package}=={workload.version}", "hypothesis==6.177.3"
    )
    # From the package's folder, so that the engine's command loads the same conftests as lowtide.
    home = site / package
    cases = [*(str(home / "tests/policy" / path) for path in workload.paths), "-c", package]

    def run(label, *options):
        values = probe_file(f"{name}-{label}.jsonl")
        probing = {"PYTEST_PLUGINS": "value_probe", "VALUE_PROBE": str(values)}
        env = probing if workload.reference == "exact" else {}
        made = lowtide(python, f"{name}-{label}", "run", [*cases, *options], home, **env)
        digests = read_probe(values, site)
        return made, {case: found + digests.get(case, []) for case, found in outcomes(made).items()}

    ours, actual = run("lowtide", "--memory", workload.memory)
    lines = [f"{name}: lowtide: {figures(ours)}"]
    if workload.reference == "exact":
        theirs, expected = run("exact", "--exact", "--workers", "1")
    elif workload.reference:
        probe = probe_file(f"{name}-engine.jsonl")
        command = [
            "--memory",
            "1000GiB",
            "--",
            python.with_name("policyengine-core"),
            "test",
            *cases,
        ]
        env = {"PYTEST_PLUGINS": "outcome_probe", "OUTCOME_PROBE": str(probe)}
        theirs = lowtide(python, f"{name}-engine", "reproduce", command, home, **env)
        expected = read_probe(probe, site)
    else:
        theirs, expected = None, {case: ["passed"] for case in actual}
    if theirs:
        ratios = [
            f"{ours[n] / theirs[n]:.2f}" for n in ("peak_bytes", "cpu_seconds", "wall_seconds")
        ]
        lines.append(f"{name}: {workload.reference}: {figures(theirs)}; ratios {', '.join(ratios)}")
    differing = [case for case in {*actual, *expected} if actual.get(case) != expected.get(case)]
    lines.append(
        f"{name}: {len(differing)} of {len(expected):,} cases differ {sorted(differing)[:10]}"
    )
    return lines, not differing


def measure_overhead():
    """lowtide's own cost, on cases that cost almost nothing themselves."""
    python, _ = environment("3.49.22")
    case = "- {period: 2017-01, input: {salary: 1}, output: {salary: 1}}\n"
    lines = []
    for count in (5_000, 50_000):
        suite = OUT / f"trivial-{count}"
        suite.mkdir(parents=True, exist_ok=True)
        (suite / "pytest.ini").write_text("")
        for number in range(count // 50):
            (suite / f"{number:04}.yaml").write_text(case * 50)
        cases = [".", "-c", "policyengine_core.country_template"]
        # Each whole command is metered from outside, so planning and reporting are counted too.
        ours = [python, "-m", "lowtide", "run", *cases, "--workers=1", f"--out={suite}-results"]
        engine = [python.with_name("policyengine-core"), "test", *cases]
        for label, command in (("lowtide", ours), ("engine", engine)):
            run = lowtide(python, f"trivial-{count}-{label}", "reproduce", ["--", *command], suite)
            each = run["wall_seconds"] / count * 1000
            lines.append(f"{count:,} trivial cases: {label}: {figures(run)}, {each:.2f} ms a case")
    return lines, True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = [*WORKLOADS, "overhead"]
    parser.add_argument("workloads", nargs="*", default=["uk-small"], help=", ".join(known))
    names = parser.parse_args().workloads
    if unknown := set(names) - set(known):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    results = [measure(n, WORKLOADS[n]) if n in WORKLOADS else measure_overhead() for n in names]
    print("\n" + "\n".join(line for lines, _ in results for line in lines))
    sys.exit(0 if all(agrees for _, agrees in results) else 1)


if __name__ == "__main__":
    main()
