"""The variable that costs, the case that pollutes, and the case that fails at random."""

import json
import random

import pytest

from lowtide.core.run.blame import MAX_RERUNS, Search
from lowtide.core.run.queues import QueuedCase
from support import COUNTRIES, MIB, case, fault, reformed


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


def test_a_polluter_is_named_with_a_command_that_shows_the_failure(project):
    project.write(
        "t/b.yaml", [reformed(20), fault("pollutes", reforms=reformed(20)["reforms"])] * 2
    )
    project.write("t/a.yaml", [case(), fault("needs_some_air")])
    result = project.call("run t --workers 1").exited(1)
    victim = result.run["cases"][1]
    assert (victim["polluted_by"], victim["flaky"]) == (["t/b.yaml::1", "t/b.yaml::3"], False)
    assert victim["reproduce"] in result.text
    assert project.shell(victim["reproduce"]).exited(1).outcomes == ["passed", "passed", "failed"]


def test_a_failure_that_no_replay_repeats_is_flaky_and_still_red(project):
    project.write("t/a.yaml", [case(), case("once")])
    project.write(
        "t/conftest.py",
        "import os\ndef pytest_runtest_teardown(item):\n"
        "    if item.name == 'once' and not os.path.exists('failed'): open('failed', 'w'); 1 / 0\n",
    )
    result = project.call("run t --workers 1").exited(1)
    victim = result.run["cases"][1]
    assert (victim["flaky"], "ran_after" in victim, "polluted_by" in victim) == (True, False, False)
    assert "FLAKY t/a.yaml:7" in result.text


EARLIER = [QueuedCase(f"a::{n}", "a", seconds=1) for n in range(500)]
VICTIM = QueuedCase("victim", "a")


def search(fails, seconds=1e9):
    def rerun(tasks):
        ran = set()
        return [ran.add(task.id) or (task is VICTIM and fails(ran)) for task in tasks]

    return Search(rerun, seconds).find_culprits(VICTIM, EARLIER)


def test_one_polluter_among_five_hundred_takes_at_most_twenty_replays():
    for polluter in EARLIER:
        blame = search(lambda ran, name=polluter.id: name in ran)
        assert (blame.polluted_by, blame.replays <= 20) == ([polluter.id], True)


def test_cases_that_break_it_only_together_and_the_bounds():
    assert search({"a::7", "a::431"}.issubset).polluted_by == ["a::7", "a::431"]
    many = search({f"a::{n}" for n in range(0, 500, 20)}.issubset)
    assert (many.polluted_by, many.flaky, many.bound) == ([], False, f"{MAX_RERUNS} reruns")
    assert search({"a::7"}.issubset, seconds=600).bound == "the time for reruns"


@pytest.mark.parametrize("chance", [0.05, 0.5, 0.9])
def test_a_case_that_fails_at_random_is_not_blamed_on_another(chance):
    draw = random.Random(chance)
    assert not any(search(lambda ran: draw.random() < chance).polluted_by for _ in range(300))


@pytest.mark.engine
def test_each_kind_of_edit_to_a_shared_system_is_named_and_no_other(project):
    project.write("a.yaml", [*(fault("edits", kind) for kind in range(9)), reformed(20)])
    result = project.call("run a.yaml --workers 1").exited(1)
    assert [each.get("changed_shared") for each in result.run["cases"]] == [
        *[None] * 2,
        *[["tax.rate"]] * 3,
        *([name] for name in ("tax.sources", "tax.new", "salary", "tax")),
        None,
    ]
    assert "a.yaml:13 edits changed the shared tax.rate" in result.text


def test_such_an_edit_fails_even_with_its_victim_in_another_shard_unless_that_is_off(project):
    project.write("a.yaml", [fault("edits", 2), case()])
    assert "changed the shared tax.rate" in project.call("run a.yaml --shard 1/2").exited(1).text
    project.call("run a.yaml --shard 2/2").exited(0)
    project.settings("fail-on-changed-shared = false")
    assert "Warning: a.yaml:1 edits" in project.call("run a.yaml --shard 1/2").exited(0).text
