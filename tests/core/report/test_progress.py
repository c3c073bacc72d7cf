"""A long run shows its progress, and the time that is left."""

import itertools
import json
import re
import signal
import sys

import pytest

from lowtide.core.config.setup import Setup
from lowtide.core.report.progress import Display
from lowtide.core.results import events
from lowtide.core.results.earlier_results import Cost
from support import Result, case, failing, fault, wait_until


def test_a_cramped_budget_is_named_before_the_first_case_with_a_better_one(project):
    project.write("a.yaml", [case()] * 3)
    budget = project.loaded_mib() + 400 + 60
    env = {"TIDELAND_WEIGHT_MIB": "400"}
    result = project.lowtide(f"run a.yaml --memory {budget}MiB", **env).exited(0)
    (note,) = result.events("note")
    assert note["at"] <= result.events("start")[0]["at"]
    assert "too little room: the loaded country holds 4" in result.text
    advice = note["text"].split("--memory ")[1].split()[0]
    assert (
        "too little" not in project.lowtide(f"run a.yaml --memory {advice}", **env).exited(0).text
    )


def test_an_ignored_exitfirst_is_mentioned_once_under_details(project):
    project.write("pytest.ini", "[pytest]\naddopts = --exitfirst\n")
    project.write("a.yaml", [failing(), case(), failing()])
    assert "--exitfirst" not in project.call("run a.yaml --no-fork").exited(1).text
    assert project.call("report lowtide-results --details").text.count("--exitfirst") == 1


def test_progress_names_the_phase_the_time_left_and_each_failure(project):
    project.write("a.yaml", [failing(), *[fault("sleeps", 0.2)] * 6])
    impatient = (
        "import lowtide.core.report.progress as p, lowtide.cli as c;"
        "p._HEARTBEAT_SECONDS = 0.1; c.main(['run', 'a.yaml', '--workers=1', '--details'])"
    )
    # A quick machine would otherwise load the country between two lines of progress.
    result = project.shell([sys.executable, "-c", impatient], TIDELAND_LOAD_SECONDS="1")
    during, _, summary = result.text.partition("ended after")
    assert "loading the country" in during
    assert "1 not passing (last: a.yaml:1), about" in during
    assert all(words in summary for words in ("Loading", "Slowest cases", "Heaviest cases"))


def begin_ten_thousand_cases(seconds):
    """Show the progress of a run whose first cases take these times."""
    display = Display()
    display(events.Resumed(Setup("run"), "all", 10_000, at=0.0))
    display(events.Phase("", at=0.0))
    display(events.Start("a.yaml::0", 1, "verdict", at=0.0))
    for now in itertools.accumulate(seconds):
        display(events.End("a.yaml::0", "passed", 1, at=now))


def test_the_time_left_forgets_a_slow_beginning(capsys):
    begin_ten_thousand_cases([6.0] * 100 + [0.1] * 3900)
    # The pace of the first 100 cases would have given 990 minutes.
    minutes = list(map(int, re.findall(r"about (\d+) min left", capsys.readouterr().out)))
    assert (max(minutes), minutes[-1]) == (16, 10)


def test_the_time_left_notices_a_slow_end(capsys):
    begin_ten_thousand_cases([0.1] * 9890 + [6.0] * 10)
    # The pace of the later half would have given 11 seconds.
    assert re.findall(r"about (\d+ \w+) left", capsys.readouterr().out)[-1] == "10 min"


@pytest.mark.parametrize(("is_timed", "first"), [(False, "at least 7 min"), (True, "about 16 min")])
def test_the_time_left_counts_a_python_file_that_is_not_collected_yet(capsys, is_timed, first):
    tests = [events.CollectedCase(f"test_a.py::{n}", "test_a.py", None, 1, "") for n in range(10)]
    costs = {each.id: Cost(60.0, 0) for each in tests} | {"test_b.py": Cost(600.0, 0)}
    display = Display(costs if is_timed else None)
    display(events.Resumed(Setup("run"), "all", 0, at=0.0))
    facts = (True, 1, "", None, None, True, 0, "", None)
    display(events.Manifest([], [], *facts, pending=["test_a.py", "test_b.py"], at=0.0))
    display(events.Collected("test_a.py", tests, at=0.0))
    display(events.Start(tests[0].id, 1, "verdict", at=0.0))
    for done, test in enumerate(tests[:4], 1):
        display(events.End(test.id, "passed", 1, at=240.0 if done == 4 else 0.0))
    display(events.Collected("test_b.py", [], at=240.0))
    display(events.End(tests[4].id, "passed", 1, at=300.0))
    assert re.findall(r"([a-z][a-z ]+\d+ min) left", capsys.readouterr().out) == [
        first,
        "about 5 min",
    ]


def test_an_interrupted_large_run_writes_its_summary_and_leaves_the_rest_to_report(project):
    project.write("t/a.yaml", [case(), fault("hangs_with_a_daemon")])
    project.write("t/b.yaml", "- {output: {tax: 0}}\n" * 6000)
    log = project.write("log", "")
    process = project.start("lowtide run t --workers 1", TIDELAND_LOG=str(log))
    wait_until(lambda: "pids" in log.read_text())
    process.send_signal(signal.SIGINT)
    text, _ = process.communicate(timeout=30)
    out = Result(process.returncode, text, project.root / "lowtide-results").exited(130).out
    assert "1 passed, 6,001 not" in (out / "summary.md").read_text()
    assert not (out / "report.html").exists()
    project.call("report").exited(130)
    assert len(json.loads((out / "results.json").read_text())["runs"][0]["cases"]) == 6002
