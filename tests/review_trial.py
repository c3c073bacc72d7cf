"""Make a random change to a country and its cases, and check its review with the engine."""

import random
import shutil
import xml.etree.ElementTree as ET
from pathlib import Path

from marsh_files import add_variable, marsh, marsh_case
from shire_files import value
from support import ENGINE_COMMAND

CHOICES = {"rate": (0.1, 0.2), "floor": (3, 4, "raises"), "levy": (None, 2, 3)}
LISTS = (
    "broken",
    "newly_passing",
    "still_failing",
    "fail_without",
    "pass_without",
    "cannot_run_without",
)
WRONG, ERROR = "wrong", "error"


def gives(model, variable, pay):
    """Return what a model gives, or None if it cannot calculate the variable."""
    if variable == "tax":
        return pay * model["rate"]
    number = model["floor" if variable == "rebate" else "levy"]
    return pay + number if isinstance(number, int) else None


def write_model(project, model):
    project.write("marsh/parameters/tax/rate.yaml", value(model["rate"]))
    floor = "1 / 0" if model["floor"] == "raises" else model["floor"]
    add_variable(project, "rebate", f"return person('pay', period) + {floor}")
    (project.root / "marsh/variables/levy.py").unlink(missing_ok=True)
    if model["levy"]:
        add_variable(project, "levy", f"return person('pay', period) + {model['levy']}")


def write_cases(project, path, cases):
    written = [marsh_case(name, {"pay": pay}, **{x: y}) for name, (pay, x, y) in cases.items()]
    project.write(path, written)


def by_the_engine(project, *suites):
    """Return how each case of each suite ends: None if it passes."""
    for number, cases in enumerate(suites):
        write_cases(project, f"engine/{number}.yaml", cases)
    files = [f"engine/{number}.yaml" for number in range(len(suites))]
    project.shell([*ENGINE_COMMAND, *files, "-c", "marsh"], PYTEST_ADDOPTS="--junitxml=engine/x")
    texts = [
        "".join(child.get("message", "") for child in case) if len(case) else None
        for case in ET.parse(project.root / "engine/x").iter("testcase")
    ]
    shutil.rmtree(project.root / "engine")
    assert len(texts) == sum(map(len, suites))
    ends = iter(x if x is None else WRONG if "differs from" in x else ERROR for x in texts)
    return [{name: next(ends) for name in cases} for cases in suites]


def draw(dice):
    old, new = ({key: dice.choice(x) for key, x in CHOICES.items()} for _ in range(2))

    def case(pay, variable, *models):
        return pay, variable, gives(dice.choice(models), variable, pay) or 7

    def fresh(number, *models):
        return case(100 * number, dice.choice(["tax", "rebate", "levy"]), *models)

    before = {f"case {n}": fresh(n, old, old, new) for n in range(1, 11)}
    now = {}
    for name, (pay, variable, expected) in before.items():
        edit = dice.choice(["kept", "kept", "kept", "output", "input", "deleted"])
        if edit == "kept":
            now[name] = pay, variable, expected
        elif edit != "deleted":
            now[name] = case(pay + (edit == "input") * 10, variable, new)
    now |= {f"case {n}": fresh(n, old, new, new) for n in range(11, 15)}
    return old, new, before, now


def try_change(root, seed):
    """Return what the engine's verdicts imply, and what the review says."""
    old, new, before, now = draw(random.Random(seed))
    project = marsh(Path(root))
    (project.root / "marsh/variables/aid/rebate.py").unlink()
    write_model(project, old)
    write_cases(project, "t/a.yaml", before)
    project.commit()
    was, without = by_the_engine(project, before, now)
    write_model(project, new)
    write_cases(project, "t/a.yaml", now)
    as_it_was, today = by_the_engine(project, before, now)

    own = [name for name in now if now[name] != before.get(name) and not today[name]]
    unknown = [name for name in own if now[name][1] == "levy" and not old["levy"]]
    still_failing = [name for name in now if today[name] and today[name] == was.get(name)]
    both = {x: [gives(model, now[x][1], now[x][0]) for model in (old, new)] for x in now}
    expected = {
        "ran": len(now),
        "broken": [name for name in now if today[name] and name not in still_failing],
        "newly_passing": [name for name in now if was.get(name) and not today[name]],
        "still_failing": still_failing,
        "fail_without": [name for name in own if without[name] and name not in unknown],
        "pass_without": [name for name in own if not without[name]],
        "cannot_run_without": unknown,
        "input-edited": [
            x for x in before if x in now and now[x][0] != before[x][0] and as_it_was[x]
        ],
        "case-deleted": [name for name in before if name not in now],
        "moved": {x: pair for x, pair in both.items() if None not in pair and pair[0] != pair[1]},
    }
    expected["status"] = int(bool(expected["broken"]))

    result = project.call("review t --against HEAD --mutation-time 0")
    review, findings = result.data["review"], result.data["findings"]
    found = {"ran": review["ran"], "status": result.code}
    for key in LISTS:
        found[key] = sorted((x.get("case", x)["name"] for x in review[key]), key=[*now].index)
    for rule in ("input-edited", "case-deleted"):
        found[rule] = sorted(
            (x["case"] for x in findings if x["rule"] == rule), key=[*before].index
        )
    found["moved"] = {
        x["case"]["name"]: [float(x["old"]), float(x["new"])]
        for x in review["movements"]
        if "error" not in x["old"] + x["new"]
    }
    return expected, found
