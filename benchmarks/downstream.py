"""Adopt lowtide in a fresh copy of a real repository, and check it against the repository's engine.

For each checkout: `lowtide init`, the steps of the workflow that it wrote, and then the engine's
own command on the same files. `PATH:I/N` runs only that shard, for a suite that takes too long.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from local_runner import LocalRunner

HERE = Path(__file__).resolve().parent
TITLES = ["Repository", "Commit", "Python", "Engine", "Tests", "Agreement", "Peak", "Wall"]


def git(folder, *arguments):
    return subprocess.check_output(["git", "-C", folder, *arguments], text=True).strip()


def through_the_workflow(root, store, wheel, shard):
    source = f"lowtide @ {wheel.as_uri()}"
    subprocess.run(
        [sys.executable, "-m", "lowtide", "init", "--source", source], cwd=root, check=True
    )
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    if not shard:
        LocalRunner(root, store, env).run()
    else:
        number, count = map(int, shard.split("/"))
        runner = LocalRunner(root, store, env, shards=count)
        runner.job("plan")
        runner.shard(number - 1)
    (run,) = json.loads((root / "lowtide-results/results.json").read_text())["runs"]
    return run


def through_the_engine(root, store, run, shard):
    settings = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["lowtide"]
    paths = (
        sorted({c["path"] for c in run["cases"]}) if shard else settings["batches"]["all"]["paths"]
    )
    programs, probe = store / "temp/venv/bin", store / "probe.jsonl"
    is_openfisca = "openfisca-core" in run["machine"]["packages"]
    command = [programs / ("openfisca" if is_openfisca else "policyengine-core"), "test", *paths]
    command += ["-c", settings["country"], "-e", *settings.get("extensions", ())]
    probe.write_text("")
    env = {"PYTEST_PLUGINS": "outcome_probe", "OUTCOME_PROBE": str(probe), "PYTHONPATH": str(HERE)}
    # A repository's --exitfirst would hide the outcomes after a failure.
    env["PYTEST_ADDOPTS"] = "--maxfail=0"
    metered = [
        programs / "lowtide",
        "reproduce",
        "--memory=1000GiB",
        f"--out={store / 'engine'}",
        "--",
    ]
    with (store / "engine.log").open("w") as log:
        subprocess.run([*metered, *command], cwd=root, env=os.environ | env, stdout=log)
    rows = dict(map(json.loads, probe.read_text().splitlines()))
    (metered_run,) = json.loads((store / "engine/results.json").read_text())["runs"]
    return {name.removeprefix(f"{root}/"): outcome for name, outcome in rows.items()}, metered_run


def check(checkout, shard, scratch, wheel):
    root, store = scratch / checkout.name, scratch / f"{checkout.name}-store"
    subprocess.run(["git", "clone", "--quiet", checkout, root], check=True)
    run = through_the_workflow(root, store, wheel, shard)
    theirs, their_run = through_the_engine(root, store, run, shard)
    # lowtide also lists, as skipped, the files and tests that pytest leaves out.
    ours = {
        c["id"]: c["outcome"] for c in run["cases"] if c["attempts"] or c["outcome"] != "skipped"
    }
    names = ours if shard else {*ours, *theirs}
    differing = sorted(name for name in names if ours.get(name) != theirs.get(name))
    for name in differing[:20]:
        print(f"{name}: {ours.get(name)} here, and {theirs.get(name)} under the engine")
    packages, red = (
        run["machine"]["packages"],
        sum(o not in ("passed", "skipped") for o in ours.values()),
    )
    row = [
        checkout.name + (f", shard {shard}" if shard else ""),
        git(root, "rev-parse", "--short=8", "HEAD"),
        run["machine"]["python"].split()[1],
        packages.get("openfisca-core") or packages["policyengine-core"],
        f"{len(ours):,}",
        f"{len(differing)} differ" if differing else "All" + f"; the same {red} fail" * bool(red),
        " against ".join(f"{each['peak_bytes'] / 2**20:,.0f} MiB" for each in (run, their_run)),
        " against ".join(
            f"{seconds:,.0f} s" for seconds in (total_wall(run), their_run["wall_seconds"])
        ),
    ]
    return row, bool(ours) and not differing


def total_wall(run):
    return sum(each["wall_seconds"] for each in run.get("shards", [run]))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkouts", nargs="+", metavar="PATH[:I/N]")
    checkouts = [text.partition(":") for text in parser.parse_args().checkouts]
    scratch = Path(tempfile.mkdtemp(prefix="downstream-")).resolve()
    subprocess.run(["uv", "build", "--quiet", "--wheel", "-o", scratch, HERE.parent], check=True)
    (wheel,) = scratch.glob("*.whl")
    rows, all_agree = [TITLES, ["---"] * len(TITLES)], True
    try:
        for path, _, shard in checkouts:
            row, agrees = check(Path(path).resolve(), shard, scratch, wheel)
            rows.append(row)
            all_agree &= agrees
    finally:
        print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")
    if not all_agree:
        sys.exit(f"The copies and their results are in {scratch}")
    shutil.rmtree(scratch)


if __name__ == "__main__":
    main()
