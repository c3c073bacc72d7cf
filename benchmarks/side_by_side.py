"""Run lowtide beside a reference on the same cases, and check that they agree."""

import argparse
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import own_cost
from runs import HYPOTHESIS, OUT, UNCAPPED, environment, figures, lowtide, read_run

from lowtide.core.results.events import End, Sample
from lowtide.core.results.journal import read_events

STATES = [f"baseline/gov/states/{state}" for state in ("ny", "oh", "ok")]
ONE_FILE = "baseline/gov/states/oh/tax/income/oh_educator_expense_deduction.yaml"
SHARDS = 4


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
    "us-oklahoma": Workload("us", "2.145.7", STATES[2:], "4GiB"),
    "us-states-tight": Workload("us", "2.145.7", STATES, "2.5GiB", reference=None),
    "us-one-file": Workload("us", "2.145.7", [ONE_FILE], "4GiB", reference=None),
    "us-old-states": Workload("us", "2.23.4", STATES, "6GiB", core="3.32.12"),
    "us-reforms": Workload(
        "us", "2.145.7", ["contrib/states/ri", "contrib/ctc"], "2.5GiB", reference="exact"
    ),
    "us-contrib": Workload("us", "2.145.7", ["contrib/states"], "4GiB", reference=None),
    "us": Workload("us", "2.145.7", ["."], "4GiB", reference=None),
}


def install(workload):
    """Return the workload's Python, its country's folder, and the arguments that name its cases."""
    package = f"policyengine_{workload.country}"
    python = environment(workload.core, f"{package}=={workload.version}", HYPOTHESIS)
    # Run from the package's folder, the engine's command loads the same conftests as lowtide.
    home = next(python.parents[1].glob("lib/*/site-packages")) / package
    paths = [str(home / "tests/policy" / path) for path in workload.paths]
    return python, home, [*paths, "-c", package]


def probe_file(name):
    OUT.mkdir(parents=True, exist_ok=True)
    (OUT / name).write_text("")
    return OUT / name


def read_probe(file, site):
    rows = map(json.loads, file.read_text().splitlines())
    return {case.removeprefix(f"{site}/"): rest for case, *rest in rows}


def outcomes(run):
    return {case["id"]: [case["outcome"]] for case in run["cases"]}


def pace(name):
    """How soon the first case ended, and how much of the run two workers spent inside cases."""
    (journal,) = (OUT / name).glob("journals/*")
    events = list(read_events(journal))
    ends = [event for event in events if isinstance(event, End)]
    early = max(e.bytes for e in events if isinstance(e, Sample) and e.at <= ends[0].at)
    busy = sum(end.seconds for end in ends) / 2 / events[-1].at
    return f"first case ended at {ends[0].at:.1f} s and {early >> 20:,} MiB; {busy:.1%} in cases"


def measure(name, workload):
    python, home, cases = install(workload)
    site = home.parent

    def run(label, *options):
        values = probe_file(f"{name}-{label}.jsonl")
        probing = {"PYTEST_PLUGINS": "value_probe", "VALUE_PROBE": str(values)}
        env = probing if workload.reference == "exact" else {}
        made = lowtide(python, f"{name}-{label}", "run", [*cases, *options], home, **env)
        digests = read_probe(values, site)
        return made, {case: found + digests.get(case, []) for case, found in outcomes(made).items()}

    ours, actual = run("lowtide", "--memory", workload.memory)
    lines = [f"{name}: lowtide: {figures(ours)}", f"{name}: {pace(f'{name}-lowtide')}"]
    if workload.reference == "exact":
        theirs, expected = run("exact", "--exact", "--workers", "1")
    elif workload.reference:
        probe = probe_file(f"{name}-engine.jsonl")
        command = [*UNCAPPED, python.with_name("policyengine-core"), "test", *cases]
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
    line, agrees = differences(actual, expected)
    return [*lines, f"{name}: {line}"], agrees


def differences(actual, expected):
    differing = [case for case in {*actual, *expected} if actual.get(case) != expected.get(case)]
    line = f"{len(differing)} of {len(expected):,} cases differ {sorted(differing)[:10]}"
    return line, not differing


def measure_shards():
    """How evenly the durations of one UK run split the next."""
    python, home, cases = install(WORKLOADS["uk"])
    cases += ["--memory", WORKLOADS["uk"].memory]
    if not (OUT / "uk-lowtide/results.json").exists():
        lowtide(python, "uk-lowtide", "run", cases, home)

    def run(number):
        options = [f"--shard={number}/{SHARDS}", f"--durations={OUT}/uk-lowtide", "--workers=1"]
        return lowtide(python, f"uk-shards/{number}", "run", [*cases, *options], home)

    # All at once, so that a drift in the machine's speed touches every shard alike.
    with ThreadPoolExecutor(SHARDS) as pool:
        shards = list(pool.map(run, range(1, SHARDS + 1)))
    lines = [f"{s['setting']}: {len(s['cases']):,} cases, {figures(s)}" for s in shards]
    times = [shard["cpu_seconds"] for shard in shards]
    lines.append(f"the longest took {max(times) / min(times) - 1:.1%} more CPU than the shortest")
    merged = lowtide(python, "uk-merged", "report", [OUT / "uk-shards"], home)
    line, agrees = differences(outcomes(merged), outcomes(read_run("uk-lowtide")))
    return [f"uk-shards: {each}" for each in (*lines, line)], agrees


def main():
    measures = {name: partial(measure, name, each) for name, each in WORKLOADS.items()}
    measures |= {
        "uk-shards": measure_shards,
        "overhead": own_cost.measure_overhead,
        "named-files": own_cost.measure_named_files,
        "interrupt": own_cost.measure_interrupt,
        "meter": lambda: own_cost.measure_meter(*install(WORKLOADS["uk-small"])),
        "france": lambda: own_cost.measure_a_small_run(options.france.resolve()),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--france", type=Path, default=Path("../openfisca-france"))
    parser.add_argument("workloads", nargs="*", default=["uk-small"], help=", ".join(measures))
    options = parser.parse_args()
    names = options.workloads
    if unknown := set(names) - set(measures):
        parser.error(f"unknown workload: {', '.join(sorted(unknown))}")
    summary, all_agree = [], True
    try:
        for name in names:
            lines, agrees = measures[name]()
            summary += lines
            all_agree &= agrees
    finally:
        # A workload can take an hour, and its figures must outlive a failure in the next.
        print("", *summary, sep="\n")
    sys.exit(0 if all_agree else 1)


if __name__ == "__main__":
    main()
