"""`lowtide profile` names the variables that cost the time and the memory."""

import json

import pytest

from support import COUNTRIES, MIB, case, fault, reformed, slow_on_policyengine


@slow_on_policyengine
@pytest.mark.engine
def test_a_planted_slow_variable_and_a_planted_heavy_one_come_first(project):
    planted = [fault("needs_sleep", 1), fault("spikes", 120), fault("copies_the_system")]
    project.write("a.yaml", [case(), *planted, fault("copies_the_tree"), reformed(20)])
    result = project.call("profile a.yaml --workers 2").exited(0)
    variables = {each["name"]: each for each in result.run["variables"]}
    slow, heavy = (
        result.run["variables"][0],
        max(variables.values(), key=lambda v: v["added_bytes"]),
    )
    assert (slow["name"], slow["calls"], slow["slowest_case"]) == ("sleeps", 1, "a.yaml::1")
    assert (
        variables["needs_sleep"]["self_seconds"]
        < 0.5
        < 1
        <= variables["needs_sleep"]["total_seconds"]
    )
    assert (heavy["name"], heavy["added_bytes"]) == ("spikes", pytest.approx(120 * MIB, rel=0.05))
    assert result.run["cases"][2]["added_bytes"] >= 114 * MIB
    source = (COUNTRIES / "tideland/__init__.py").read_text().splitlines()
    assert source[variables["tax"]["line"] - 1].startswith("def _tax")
    assert {name: each["habits"][-1] for name, each in variables.items() if each["habits"]} == {
        "copies_the_system": "copies the system",
        "copies_the_tree": "copies the parameter tree",
    }
    own = sum(each["self_seconds"] for each in variables.values())
    everything = own + sum(result.run["outside_variables"].values())
    assert everything == pytest.approx(
        sum(each["seconds"] for each in result.run["cases"]), rel=0.1
    )

    speedscope = json.loads((result.out / "profile.speedscope.json").read_text())
    (profile,), names = speedscope["profiles"], [f["name"] for f in speedscope["shared"]["frames"]]
    _, widest = max(zip(profile["weights"], profile["samples"], strict=True))
    assert [names[frame] for frame in widest[-2:]] == ["needs_sleep", "sleeps"]
    assert sum(profile["weights"]) / 1e6 == pytest.approx(everything, rel=0.01)


def test_a_baseline_shows_the_variables_that_moved(project):
    project.write("a.yaml", [fault("sleeps", 0), case()])
    project.call("profile a.yaml --out old").exited(0)
    project.write("a.yaml", [fault("sleeps", 0.4), case()])
    text = project.call("profile a.yaml --baseline old").exited(0).text
    moved = text.partition("Variables that moved most")[2].partition("Cases that")[0]
    assert ("sleeps" in moved, "salary" in moved) == (True, False)
