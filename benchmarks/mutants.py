"""Review a checkout's last commit, and check some of its mutants under the engine's own command.

Run it in the checkout and environment of a country. Give the arguments of `review` after `--`.
Each chosen mutant is written into its file, which is put back afterwards.
"""

import argparse
import ast
import contextlib
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

from lowtide.checks.review.mutation import Mutation
from lowtide.cli import main as lowtide
from lowtide.core.protocol.messages import NewAttribute, NewCode, ShorterList

A_VALUE = re.compile(r"(?<=: )(?:-?\.?\d[\d_.e-]*|[Tt]rue|[Ff]alse)(?=\s*(?:#.*|\})?$)", re.M)


def review(arguments):
    """Return the batch's plan and the mutants that were decided, each with its cases."""
    seen, run, decide = [], Mutation.run, Mutation._decide

    def timed(method, title):
        def timing(mutation, *given):
            started = time.monotonic()
            found = method(mutation, *given)
            print(f"{title}: {time.monotonic() - started:.1f} s")
            seen.append(mutation)
            return found

        return timing

    timers = {"run": timed(run, "with examples"), "_decide": timed(decide, "trying mutants")}
    with mock.patch.multiple(Mutation, **timers):
        lowtide(["review", "--against", "HEAD^", *arguments])
    if not seen:
        sys.exit("The review tried no mutants.")
    candidates = seen[0]._candidates
    print("mutants:", dict(Counter(each.result.outcome for each in candidates)))
    decided = [each for each in candidates if each.result.outcome in ("noticed", "survived")]
    return seen[0]._side.spec.plan, decided


def with_the_mistake(text, mutant):
    edit, lines = mutant.edit, text.splitlines(keepends=True)
    if isinstance(edit, NewCode):
        start = edit.first_line - 1
        lines[start : start + len(edit.text.splitlines())] = [edit.text]
        return "".join(lines)
    if isinstance(edit, NewAttribute | ShorterList):
        owner = tree = ast.parse(text)
        if isinstance(edit, NewAttribute):
            owner = next(x for x in tree.body if getattr(x, "name", "") == edit.variable)
        for each in owner.body:
            if isinstance(each, ast.Assign) and ast.unparse(each.targets[0]) == edit.name:
                if isinstance(edit, NewAttribute):
                    each.value = ast.parse(repr(edit.value), mode="eval").body
                else:
                    each.value.elts = [x for x in each.value.elts if x.value != edit.entry]
        return ast.unparse(tree)
    before, rest = "".join(lines[: mutant.line - 1]), "".join(lines[mutant.line - 1 :])
    if "entry" in mutant.hints:
        return before + rest.partition("\n")[2]
    other = mutant.what.partition(" in place of ")[0].replace(",", "")
    return before + A_VALUE.sub(other, rest, count=1)


@contextlib.contextmanager
def written(mutant):
    file = Path(mutant.path)
    original = file.read_bytes()
    file.write_text(with_the_mistake(original.decode(), mutant))
    try:
        yield
    finally:
        file.write_bytes(original)


def passing(plan, paths):
    """Return the cases that pass under the engine's command, and how long it took."""
    program = "openfisca" if plan.engine == "openfisca_core" else "policyengine-core"
    command = [Path(sys.executable).with_name(program), "test", *paths, "-c", plan.batch.country]
    with tempfile.NamedTemporaryFile("r") as file:
        env = {"PYTEST_PLUGINS": "outcome_probe", "OUTCOME_PROBE": file.name}
        search = filter(None, [str(Path(__file__).parent), os.getenv("PYTHONPATH")])
        env |= {"PYTHONPATH": os.pathsep.join(search), "PYTHONDONTWRITEBYTECODE": "1"}
        # A country's `--exitfirst` would leave the later cases out.
        env |= {"PYTEST_ADDOPTS": "--maxfail=0"}
        started = time.monotonic()
        subprocess.run(command, env=os.environ | env, capture_output=True)
        outcomes = dict(map(json.loads, file))
    return {x for x in outcomes if outcomes[x] == "passed"}, time.monotonic() - started


def check(plan, candidates, every_file):
    """Return whether the engine agrees on each of the mutants, and on its example."""
    result, agreed = Counter(), True
    entries = plan.entries if every_file else [x.entry for each in candidates for x in each.cases]
    with tempfile.TemporaryDirectory() as folder:
        examples = {each: Path(folder, f"{n}.yaml") for n, each in enumerate(candidates)}
        examples = {each: file for each, file in examples.items() if each.result.example}
        for each, file in examples.items():
            file.write_text(each.result.example)
        files = sorted({entry.path for entry in entries if entry.is_case})
        paths = [*files, *examples.values()]
        before, seconds = passing(plan, paths)
        print(f"the engine: {len(before)} cases pass in {seconds:.1f} s")
        for each in candidates:
            with written(each.mutant):
                broken = before - passing(plan, paths)[0]
            is_noticed = any(not case.startswith(folder) for case in broken)
            is_right = is_noticed == (each.result.outcome == "noticed")
            is_right &= each not in examples or f"{examples[each]}::0" in broken
            result[each.result.outcome + " with an example" * (each in examples)] += is_right
            if not is_right:
                agreed = False
                print(f"DIFFERS: {each.result}")
    print("the engine agrees on:", dict(result))
    return agreed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", type=int, default=5, help="how many mutants to check")
    text = "give the engine every case file, and not only those that reach the mutants"
    parser.add_argument("--every-file", action="store_true", help=text)
    text = "choose among the survivors that have an example"
    parser.add_argument("--with-examples", action="store_true", help=text)
    parser.add_argument("arguments", nargs="+")
    options = parser.parse_args()
    plan, decided = review(options.arguments)
    decided = [each for each in decided if each.result.example or not options.with_examples]
    chosen = random.Random(1).sample(decided, min(options.check, len(decided)))
    sys.exit(bool(chosen) and not check(plan, chosen, options.every_file))


if __name__ == "__main__":
    main()
