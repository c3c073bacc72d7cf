"""Run one drawn suite both ways, and say how the two differ."""

import json
import random
import re
from dataclasses import dataclass

from differential.state import draw_stateful_suite, write_suite
from differential.suites import draw_suite
from marsh_files import marsh
from support import COUNTRIES, ENGINE_COMMAND, REPOSITORY, Project

WAYS = [
    "--workers 1",
    "--workers 2",
    "--workers 2 --no-fork",
    "--workers 1 --no-fork",
    "--workers 2 --exact",
    "--workers 1 --order file",
    "--workers 1 --shard",
    "--workers 2 --shard",
    "--workers 1 --record",
    "--workers 2 --record",
]


@dataclass
class Verdict:
    is_green: bool
    outcomes: dict
    collected: set
    text: str


def _stable(case):
    return re.sub(r"test_drawn\[\w+\]", "test_drawn[]", case)


def under_the_engine(project, options, country="tideland"):
    probe = project.write("probe.jsonl", "")
    result = project.shell(
        [*ENGINE_COMMAND, "t", "-c", country, *options],
        PYTHONPATH=f"{project.env['PYTHONPATH']}:{REPOSITORY / 'benchmarks'}",
        PYTEST_PLUGINS="outcome_probe",
        OUTCOME_PROBE=str(probe),
    )
    rows = dict(map(json.loads, probe.read_text().splitlines()))
    found = {_stable(name.removeprefix(f"{project.root}/")): what for name, what in rows.items()}
    outcomes = {name: what for name, what in found.items() if what != "not_run"}
    return Verdict(result.code == 0, outcomes, set(found), result.text)


def under_lowtide(project, options, way):
    command = f"run t {' '.join(options)} {way}"
    if way.endswith("--shard"):
        texts = [project.lowtide(f"{command} {n}/2 --out shards/{n}").text for n in (1, 2)]
        result = project.lowtide("report shards")
    else:
        texts, result = [], project.lowtide(command)
    cases = result.run["cases"]
    # The engine's session says nothing of a test that it was told to leave out, or of a module
    # that skips itself or holds no test. lowtide lists them as skipped.
    left_out = [c for c in cases if c["outcome"] == "skipped" and not c["attempts"]]
    outcomes = {_stable(each["id"]): each["outcome"] for each in cases if each not in left_out}
    ran = {name for name, outcome in outcomes.items() if outcome != "not_run"}
    return Verdict(result.code == 0, outcomes, ran, "\n".join([*texts, result.text]))


def differences(theirs, ours):
    """Allow only the exceptions that docs/engines.md lists as departures."""
    if theirs.is_green != ours.is_green:
        yield f"the engine is {'green' if theirs.is_green else 'red'}, and lowtide is not"
    for name, outcome in theirs.outcomes.items():
        if ours.outcomes.get(name) != outcome:
            yield f"{name} is {outcome} under the engine, and here {ours.outcomes.get(name)}"
    if re.search(r"during collection|collected \d+ items? / \d+ error", theirs.text):
        return  # One file's error: the engine runs nothing, and lowtide runs the other files.
    # Stopping early: what the engine collected and never reached, lowtide still runs.
    for name in theirs.collected ^ ours.collected:
        yield f"only {'the engine' if name in theirs.collected else 'lowtide'} has {name}"


def try_suite(root, seed):
    """Return the suite's features and way, and a description of each difference."""
    suite, way = draw_suite(seed), random.Random(f"way {seed}").choice(WAYS)
    project = Project(root)
    project.env["PYTHONPATH"] += f":{root / 'site'}"
    project.env["PYTEST_ADDOPTS"] = suite.addopts
    for name, content in suite.files.items():
        project.write(name, content)
    theirs = under_the_engine(project, suite.options)
    ours = under_lowtide(project, suite.options, way)
    project.write("engine.log", theirs.text)
    project.write("lowtide.log", ours.text)
    colour = "green" if theirs.is_green else "red"
    return f"{colour}, {way}: {'; '.join(dict.fromkeys(suite.features))}", list(
        differences(theirs, ours)
    )


def broken_promises(suite, names, theirs, ours):
    """Require each case's verdict alone or in the whole suite, and red for a shared edit."""
    alone = {x: "failed" if name in suite.fail_alone else "passed" for x, name in names.items()}
    if suite.alters:
        yield from ["a case edits a shared table, and lowtide is green"] if ours.is_green else []
        return
    for case, outcome in alone.items():
        if ours.outcomes.get(case) not in (outcome, theirs.outcomes[case]):
            yield f"{case} is {outcome} alone and in the suite, and here {ours.outcomes.get(case)}"
    if ours.is_green != (set(ours.outcomes.values()) == {"passed"}):
        yield "nothing shared is altered, and lowtide's status is not that of its cases"


def try_stateful_suite(root, seed):
    suite, way = draw_stateful_suite(seed), random.Random(f"way {seed}").choice(WAYS)
    project = marsh(root)
    project.env["PYTHONPATH"] += f":{COUNTRIES}"
    names = write_suite(project, suite)
    theirs, ours = under_the_engine(project, [], "marsh"), under_lowtide(project, [], way)
    project.write("engine.log", theirs.text)
    project.write("lowtide.log", ours.text)
    return f"{way}: {'; '.join(suite.features)}", list(broken_promises(suite, names, theirs, ours))
