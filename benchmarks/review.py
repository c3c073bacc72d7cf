"""Check `lowtide review` on real commits of a PolicyEngine country, against two full runs.

Run it in an environment that has lowtide and the country's requirements. It works in a clone.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from runs import OUT


def git(folder, *words):
    subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


def lowtide(clone, words, **variables):
    search = os.pathsep.join([str(clone), str(Path(__file__).parent), os.getenv("PYTHONPATH", "")])
    command = [sys.executable, "-P", "-m", "lowtide", *map(str, words)]
    env = os.environ | {"PYTHONPATH": search.rstrip(os.pathsep)} | variables
    return subprocess.run(command, cwd=clone, env=env, capture_output=True, text=True)


def outputs_at(clone, revision, arguments):
    """Run every case of a revision, and return each output's values by its case's situation."""
    git(clone, "checkout", "--force", revision)
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=clone, text=True).strip()
    file = clone.with_name(f"{commit}.jsonl")
    if not file.exists():
        partial = file.with_suffix(".partial")
        partial.unlink(missing_ok=True)
        words = ["run", *arguments, "--out", clone.with_name("full")]
        done = lowtide(clone, words, PYTEST_PLUGINS="output_probe", OUTPUT_PROBE=str(partial))
        if done.returncode > 1:
            sys.exit(done.stdout + done.stderr)
        partial.rename(file)
    rows = map(json.loads, file.read_text().splitlines())
    return {
        (case, name, x): values for case, name, outputs in rows for x, values in outputs.items()
    }


def check(clone, commit, arguments, earlier):
    """Review a commit, with the record of the `earlier` review if there is one."""
    old, new = (outputs_at(clone, revision, arguments) for revision in (f"{commit}^", commit))
    # By the situation alone, since a case's name often holds an amount that changes with it.
    before = {(case, output): values for (case, _, output), values in old.items()}
    expected = {key[1:] for key, values in new.items() if before.get(key[::2], values) != values}
    out, started = clone.with_name(commit), time.monotonic()
    record = ["--affected-since", clone.with_name(earlier)] if earlier else []
    done = lowtide(clone, ["review", *arguments, "--against", "HEAD^", "--out", out, *record])
    seconds = time.monotonic() - started
    print(done.stdout + done.stderr)
    review = json.loads((out / "results.json").read_text())["review"]
    found = {(x["case"]["name"], x["output"].partition(" for ")[0]) for x in review["movements"]}
    print(
        f"{commit}: {len(expected)} outputs differ, missed {sorted(expected - found)}, "
        f"wrongly reported {sorted(found - expected)}, {seconds:.0f} s",
        flush=True,
    )
    return found == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repository", type=Path)
    parser.add_argument("package")
    parser.add_argument("--paths", nargs="+", required=True)
    parser.add_argument("--commits", nargs="+", required=True)
    options = parser.parse_args()
    clone = OUT / "review" / options.package / "clone"
    if not clone.exists():
        clone.parent.mkdir(parents=True)
        git(".", "clone", "--shared", options.repository, clone)
    arguments = [*options.paths, "-c", options.package]
    agreed = [
        check(clone, commit, arguments, earlier)
        for earlier, commit in pairwise([None, *options.commits])
    ]
    sys.exit(0 if all(agreed) else 1)


if __name__ == "__main__":
    main()
