"""Reruns find the case that breaks another, and blame none for a random failure."""

import random

import pytest

from lowtide.core.run.blame import MAX_RERUNS, Search
from lowtide.core.run.queues import QueuedCase
from support import case, failing, fault


def test_a_polluter_is_named_with_a_command_that_shows_the_failure(project):
    project.write("t/a.yaml", [case(), fault("pollutes")] * 2)
    project.write("t/b.yaml", [case(), fault("needs_some_air")])
    result = project.call("run t --workers 1").exited(1)
    victim = result.run["cases"][-1]
    assert (victim["polluted_by"], victim["flaky"]) == (["t/a.yaml::1", "t/a.yaml::3"], False)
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


def test_without_fork_any_number_of_ordinary_failures_cost_one_more_load(project):
    project.write("a.yaml", [case(), *(failing(str(number)) for number in range(6))])
    result = project.call("run a.yaml --no-fork --workers 1").exited(1)
    assert len(list(result.out.glob("logs/*.log"))) == 2
    assert [event["outcome"] for event in result.events("recheck")] == ["failed"] * 6
