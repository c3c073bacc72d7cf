"""How much `--affected-since` saves on real releases, and whether it misses a real break."""

import argparse
import compileall
import json
import random
import re
import shutil
import statistics
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

from runs import HYPOTHESIS, OUT, environment, figures, lowtide, read_run

from lowtide.results.events import Manifest
from lowtide.results.journal import read_events
from lowtide.workflows.compare.bisection import between
from lowtide.workflows.compare.environments import releases, uv

A_DATED_VALUE = re.compile(r"(?m)^(\s+\d{4}-\d\d-\d\d: )[\d_.]+$")
A_RETURN = re.compile(r"(?m)^( {8})return ")


def unpack(package, version):
    """A release in a folder of its own, as a checkout would be."""
    home = OUT / "releases" / f"{package}-{version}"
    if not home.exists():
        uv("pip", "install", "--no-deps", f"--target={home}", f"{package}=={version}")
        for metadata in home.glob("*.dist-info"):
            shutil.rmtree(metadata)
    return home


def sample(home, package, one_in):
    """Name a fixed share of the YAML files as the batch, the same ones in every release."""
    files = (str(f.relative_to(home)) for f in home.glob(f"{package}/tests/policy/**/*.yaml"))
    paths = sorted(name for name in files if zlib.crc32(name.encode()) % one_in == 0)
    (home / "sample.toml").write_text(
        f'[tool.lowtide]\ncountry = "{package}"\n'
        f"[tool.lowtide.batches.sample]\npaths = {json.dumps(paths)}\n"
    )


def run(python, name, home, *options):
    words = ["--config=sample.toml", "--memory=6GiB", *options]
    return lowtide(python, name, "run", words, home, beside=[home])


def share_of_cpu(made, cpu):
    """New cases count, unlike in the summary.

    `cpu` has what each case took when it first ran. With later times, a machine that had sped up
    would pass for a better selection.
    """
    ran = [case for case in made["cases"] if case["outcome"] != "unaffected"]
    selected = sum(cpu.setdefault(case["id"], case.get("cpu_seconds", 0)) for case in ran)
    return selected / sum(cpu.get(case["id"], 0) for case in made["cases"])


def steps(options):
    """Each release selects against the record of the one before it."""
    package = "policyengine_us"
    versions = between(releases(package), options.first, options.last)
    python = environment(options.core, f"{package}=={versions[0]}", HYPOTHESIS)
    shares, lines, earlier, cpu = [], [], None, {}

    def step(name, home, *words):
        is_made = options.resume and (OUT / name / "results.json").exists()
        if is_made and (made := read_run(name))["exit_code"] in (0, 1):
            return made
        return run(python, name, home, *words)

    for version in versions:
        sample(home := unpack(package, version), package, options.one_in)
        if earlier is None:
            made = step(f"steps/{version}", home, "--record")
            share_of_cpu(made, cpu)
            lines.append(f"{version}: {len(made['cases']):,} cases, {figures(made)}")
        else:
            made = step(f"steps/{version}", home, f"--affected-since={earlier}")
            shares.append(share_of_cpu(made, cpu))
            lines.append(f"{version}: {shares[-1]:.1%} {made['selection']['everything'] or ''}")
        earlier = OUT / "steps" / version
    median, mean = statistics.median(shares), statistics.mean(shares)
    return [*lines, f"of the cases' CPU, the median step selects {median:.1%}, mean {mean:.1%}"], 0


def ready_at(name):
    (journal,) = (OUT / name).glob("journals/*")
    return next(event.at for event in read_events(journal) if isinstance(event, Manifest))


def cost(options):
    """What recording adds to a run, and what selecting adds to loading."""
    package = "policyengine_us"
    python = environment(options.core, f"{package}=={options.version}", HYPOTHESIS)
    sample(home := unpack(package, options.version), package, options.one_in)
    compileall.compile_dir(home, quiet=1)
    # At once, so that the machine's drift touches them alike.
    with ThreadPoolExecutor() as pool:
        started = [
            pool.submit(run, python, name, home, "--workers=1", *words)
            for name, words in (("cost/plain", []), ("cost/record", ["--record"]))
        ]
    plain, recorded = (each.result() for each in started)
    size = sum(file.stat().st_size for file in OUT.glob("cost/record/records/*"))
    # In turn, because fingerprinting has a use for the second core.
    run(python, "cost/select", home, f"--affected-since={OUT}/cost/record")
    run(python, "cost/load", home, "--shard=1/100")
    return [
        f"{len(plain['cases']):,} cases: {figures(plain)}",
        f"with --record: {figures(recorded)}, and a record of {size / 1e6:.1f} MB",
        f"recording adds {recorded['cpu_seconds'] / plain['cpu_seconds'] - 1:.1%} of CPU time",
        f"ready after {ready_at('cost/load'):.1f} s, or {ready_at('cost/select'):.1f} s selecting",
    ], 0


def mutate(text, is_formula, draw):
    pattern = A_RETURN if is_formula else A_DATED_VALUE
    return pattern.sub(rf"\g<1>return {draw} + " if is_formula else rf"\g<1>{draw}", text)


def mutations(options):
    """Break something at random, run everything, and audit what selection would have run."""
    package = "policyengine_uk"
    python = environment(options.core, f"{package}=={options.version}", HYPOTHESIS)
    sample(home := unpack(package, options.version), package, options.one_in)
    before = run(python, "mutations/record", home, "--record")
    passed = {case["id"] for case in before["cases"] if case["outcome"] == "passed"}
    files = [
        *home.glob(f"{package}/variables/**/*.py"),
        *home.glob(f"{package}/parameters/**/*.yaml"),
    ]
    files = sorted(f for f in files if mutate(t := f.read_text(), f.suffix == ".py", 1) != t)
    dice, lines, failures = random.Random(options.seed), [], 0
    for _ in range(options.rounds):
        originals = {file: file.read_text() for file in dice.sample(files, options.at_once)}
        try:
            for file, text in originals.items():
                file.write_text(mutate(text, file.suffix == ".py", dice.randint(2, 99)))
            earlier = f"--durations={OUT}/mutations/record"
            made = run(python, "mutations/audit", home, "--record", earlier)
        finally:
            for file, text in originals.items():
                file.write_text(text)
        broken = passed - {case["id"] for case in made["cases"] if case["outcome"] == "passed"}
        selection = made["selection"]
        # A round that selects everything cannot miss, and so shows nothing.
        failures += len(selection["missed"]) + bool(selection["everything"])
        formulas = sum(file.suffix == ".py" for file in originals)
        lines.append(
            f"{formulas} formula files and {len(originals) - formulas} of parameters: "
            f"{len(broken)} of {len(passed)} cases broke, {selection['share']:.0%} of their time "
            f"was selected, missed: {selection['missed']} {selection['everything'] or ''}"
        )
    return lines, failures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(required=True)
    for work, defaults in (
        (steps, {"first": "2.56.1", "last": "2.68.0", "one_in": 10}),
        (cost, {"version": "2.145.7", "one_in": 10}),
        (mutations, {"version": "3.4.6", "rounds": 100, "at_once": 1, "seed": 0, "one_in": 20}),
    ):
        kind = kinds.add_parser(work.__name__, help=work.__doc__)
        kind.set_defaults(work=work)
        for name, default in {"core": "3.49.22", **defaults}.items():
            kind.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
    kinds.choices["steps"].add_argument("--resume", action="store_true", help="keep finished steps")
    options = parser.parse_args()
    lines, failures = options.work(options)
    print("", *lines, sep="\n")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
