"""How much `--affected-since` saves on real releases, and whether it misses a real break."""

import argparse
import compileall
import json
import shutil
import statistics
import subprocess
import sys
import zlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from runs import HYPOTHESIS, OUT, environment, figures, lowtide, read_run

from lowtide.core.results.events import Manifest, Selection
from lowtide.core.results.journal import read_events
from lowtide.tools.compare.command import between
from lowtide.tools.compare.environments import releases, uv

NEEDS_A_DATA_SET = "test_uprating_extensions.py"
"""Of the US. It downloads one, and so would run at every step."""
PROBES = "value_probe,python_value_probe"


def unpack(package, version):
    """Install a release in a folder of its own, as a checkout would be."""
    home = OUT / "releases" / f"{package}-{version}"
    if not home.exists():
        uv("pip", "install", "--no-deps", f"--target={home}", f"{package}=={version}")
        for metadata in home.glob("*.dist-info"):
            shutil.rmtree(metadata)
    return home


def sample(home, package, one_in, python_one_in=0, tests="", leave_out=()):
    """Name a fixed share of the test files as the batch, the same ones in every release."""
    folder = home / (tests or f"{package}/tests/policy")
    paths = [
        name
        for pattern, share in (("*.y*ml", one_in), ("test_*.py", python_one_in))
        for file in (folder.rglob(pattern) if share else ())
        if zlib.crc32((name := str(file.relative_to(home))).encode()) % share == 0
        and file.name not in (NEEDS_A_DATA_SET, *leave_out)
    ]
    write_batch(home, package, sorted(paths))


def write_batch(home, package, paths):
    (home / "sample.toml").write_text(
        f'[tool.lowtide]\ncountry = "{package}"\n'
        f"[tool.lowtide.batches.sample]\npaths = {json.dumps(paths)}\n"
    )


def run(python, name, home, *options, **env):
    words = ["--config=sample.toml", "--memory=6GiB", *options]
    return lowtide(python, name, "run", words, home, beside=[home], **env)


def finished(name, options):
    """Return the run that `--resume` keeps, if there is one."""
    if options.resume and (OUT / name / "results.json").exists():
        made = read_run(name)
        return made if made["exit_code"] in (0, 1) else None
    return None


def share_of_cpu(made, cpu, options):
    """Work out the share with new cases. Each stands for as many as the sample left out.

    `cpu` has what each case took when it first ran. With later times, a machine that had sped up
    would pass for a better selection.
    """
    ran = [case for case in made["cases"] if case["outcome"] != "unaffected"]
    for case in ran:
        weight = options.python_one_in if case["index"] is None else options.one_in
        cpu.setdefault(case["id"], weight * case.get("cpu_seconds", 0))
    selected = sum(cpu[case["id"]] for case in ran)
    return selected / sum(cpu.get(case["id"], 0) for case in made["cases"])


def steps(options):
    """Each release selects against the record of the one before it."""
    package = "policyengine_us"
    versions = between(releases(package), options.first, options.last)
    python = environment(options.core, f"{package}=={versions[0]}", HYPOTHESIS)
    shares, lines, earlier, cpu = [], [], None, {}

    def step(name, home, *words):
        return finished(name, options) or run(python, name, home, *words, *options.words)

    for version in versions:
        sample(home := unpack(package, version), package, options.one_in, options.python_one_in)
        if earlier is None:
            made = step(f"steps/{version}", home, "--record")
            share_of_cpu(made, cpu, options)
            lines.append(f"{version}: {len(made['cases']):,} cases, {figures(made)}")
        else:
            made = step(f"steps/{version}", home, f"--affected-since={earlier}")
            shares.append(share_of_cpu(made, cpu, options))
            lines.append(f"{version}: {shares[-1]:.1%} {made['selection']['everything'] or ''}")
        print(lines[-1], flush=True)
        earlier = OUT / "steps" / version
    median, mean = statistics.median(shares), statistics.mean(shares)
    return [*lines, f"of the cases' CPU, the median step selects {median:.1%}, mean {mean:.1%}"], 0


def ready_at(name):
    (journal,) = (OUT / name).glob("journals/*")
    return next(event.at for event in read_events(journal) if isinstance(event, Manifest))


def cost(options):
    """Measure what recording adds to a run, and what selecting adds to loading."""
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


def values_in(name, home, made):
    """Each case's outcome and all that it calculated. A case is known by its file and its name."""
    rows = map(json.loads, (OUT / f"{name}.values").read_text().splitlines())
    digests = {case.removeprefix(f"{home}/"): digest for case, _, digest in rows}
    seen, found = Counter(), {}
    for case in made["cases"]:
        seen[key := (case["path"], case["name"])] += 1
        found[*key, seen[key]] = (case, (case["outcome"], digests.get(case["id"])))
    return found


def audit_steps(python, title, checkouts, options, plugins=PROBES):
    """Run every case of each checkout, and check what the one before's record would have run."""
    lines, failures, earlier, before = [], 0, None, {}
    for label, home in checkouts:
        name = f"audit/{title}-{options.one_in}-{options.python_one_in}/{label}"
        if not (made := finished(name, options)):
            # Each step uses the same file, since another value of the variable is a change.
            (probe := (OUT / name).with_name("values")).parent.mkdir(parents=True, exist_ok=True)
            probe.write_text("")
            words = ["--record", *([f"--durations={earlier}"] if earlier else []), *options.words]
            made = run(python, name, home, *words, PYTEST_PLUGINS=plugins, VALUE_PROBE=str(probe))
            probe.rename(OUT / f"{name}.values")
        after = values_in(name, home, made)
        if earlier:
            (journal,) = (OUT / name).glob("journals/*")
            selection = next(e for e in read_events(journal) if isinstance(e, Selection))
            reasons = selection.reasons()

            def is_selected(case, selection=selection, reasons=reasons):
                is_python = case["index"] is None
                return selection.everything or (
                    case["path"] not in selection.skipped_tests
                    if is_python
                    else case["id"] in reasons
                )

            changed = [
                c for key, (c, value) in after.items() if key in before and before[key][1] != value
            ]
            missed = [case["id"] for case in changed if not is_selected(case)]
            cpu = [(case["cpu_seconds"], is_selected(case)) for case in made["cases"]]
            share = sum(seconds for seconds, chosen in cpu if chosen) / sum(s for s, _ in cpu)
            failures += len(missed)
            lines.append(
                f"{label}: {len(changed)} of {len(after):,} changed, {share:.1%} of the CPU time "
                f"selected, missed: {missed} {selection.everything or ''}"
            )
            print(lines[-1], flush=True)
        earlier, before = OUT / name, after
    return lines, failures


def audit(options):
    """Whether any case whose values or outcome changed between two US releases was skipped."""
    package = "policyengine_us"
    versions = between(releases(package), options.first, options.last)[: options.steps + 1]
    python = environment(options.core, f"{package}=={versions[0]}", HYPOTHESIS)

    def checkouts():
        for version in versions:
            home, leave_out = unpack(package, version), options.leave_out.split(",")
            sample(home, package, options.one_in, options.python_one_in, leave_out=leave_out)
            yield version, home

    return audit_steps(python, package, checkouts(), options)


def commits(options):
    """Make the same audit over the last commits of a repository that change its package."""
    home = OUT / "releases" / options.package
    shutil.rmtree(home, ignore_errors=True)
    subprocess.run(["git", "clone", "--quiet", options.repository, home], check=True)
    log = [
        "git",
        "log",
        "--first-parent",
        "--format=%h",
        f"-{options.steps + 1}",
        "--",
        options.package,
    ]
    names = subprocess.run(log, cwd=home, check=True, capture_output=True, text=True).stdout.split()

    def checkouts():
        for name in reversed(names):
            subprocess.run(["git", "checkout", "--quiet", name], cwd=home, check=True)
            if options.one_in > 1:
                sample(home, options.package, options.one_in, options.python_one_in, options.tests)
            else:
                write_batch(home, options.package, options.tests.split(","))
            yield name, home

    plugins = ",".join(filter(None, [PROBES, options.plugin]))
    return audit_steps(options.python, options.package, checkouts(), options, plugins)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = parser.add_subparsers(required=True)
    forty = {"first": "2.56.1", "last": "2.68.0", "python_one_in": 1}
    whose = {"repository": "", "package": "", "tests": "tests", "python": "", "plugin": ""}
    for work, defaults in (
        (steps, {**forty, "one_in": 10}),
        (cost, {"version": "2.145.7", "one_in": 10}),
        (audit, {**forty, "steps": 10, "one_in": 7, "leave_out": ""}),
        (commits, {**whose, "steps": 10, "one_in": 1, "python_one_in": 1}),
    ):
        kind = kinds.add_parser(work.__name__, help=work.__doc__)
        kind.set_defaults(work=work)
        for name, default in {"core": "3.49.22", **defaults}.items():
            kind.add_argument(f"--{name.replace('_', '-')}", type=type(default), default=default)
        kind.add_argument("--resume", action="store_true", help="keep finished steps")
    options, words = parser.parse_known_args()
    options.words = words
    lines, failures = options.work(options)
    print("", *lines, sep="\n")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
