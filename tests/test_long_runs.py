"""Collecting late, resuming, running the failures again, and stopping early."""

import itertools
import json
import re
import shutil
import signal
import sys

import pytest

from lowtide.core.config.setup import Setup
from lowtide.core.report.progress import Display
from lowtide.core.results import events
from lowtide.core.results.earlier_results import Cost
from support import COUNTRIES, MIB, Result, case, failing, fault, linux_only, wait_until

HEAVY_MODULE = (
    "import os\nfrom tideland.faults import ballast, note\n"
    "kept = ballast(150); note(f'imported {os.getpid()}')\n"
    "def test_it(): note(f'ran {os.getpid()}')\n"
)
RANDOM_IDS = (
    "import os, pytest\nfrom tideland.faults import ballast, note\nkept = []\n"
    "@pytest.mark.parametrize('n', range(6), ids=lambda n: os.urandom(4).hex())\n"
    "def test_it(n): note(f'ran {n}'); kept.append(ballast(90))\n"
)


@linux_only
def test_a_module_is_imported_only_where_it_runs_and_dies_with_that_worker(project):
    for number in range(4):
        project.write(f"t/test_{number}.py", HEAVY_MODULE)
    project.write("t/a.yaml", [case()] * 3)
    budget = project.loaded_mib() + 400
    result = project.call(f"run t --workers 2 --memory {budget}MiB", TIDELAND_LOG="log")
    assert result.exited(0).run["peak_bytes"] <= budget * MIB
    lines = [line.split() for line in (project.root / "log").read_text().splitlines()]
    imported, ran = ([x[1] for x in lines if x[0] == what] for what in ("imported", "ran"))
    assert sorted(imported) == sorted(ran) == sorted(set(ran))
    project.call(f"run t --exact --memory {budget}MiB").exited(3)


@pytest.mark.parametrize("way", ["--workers 2", "--workers 1 --no-fork", "--no-fork --exact"])
def test_random_ids_survive_a_retirement(project, way):
    project.write("test_a.py", RANDOM_IDS)
    budget = project.loaded_mib() + 330
    result = project.call(f"run test_a.py --memory {budget}MiB {way}", TIDELAND_LOG="log")
    assert result.exited(0).outcomes == ["passed"] * 6
    assert len({event["worker"] for event in result.events("end")}) > 1
    lines = (project.root / "log").read_text().splitlines()
    assert {line for line in lines if "ran" in line} == {f"ran {n}" for n in range(6)}


def test_a_cramped_budget_is_named_before_the_first_case_with_one_recommended_size(project):
    project.write("a.yaml", [case()] * 3)
    budget = project.loaded_mib() + 400 + 60
    env = {"TIDELAND_WEIGHT_MIB": "400"}
    result = project.call(f"run a.yaml --memory {budget}MiB", **env).exited(0)
    (note,) = result.events("note")
    assert note["at"] <= result.events("start")[0]["at"]
    assert "too little room: the loaded country holds 4" in result.text
    advice = note["text"].split("--memory ")[1].split()[0]
    assert "too little" not in project.call(f"run a.yaml --memory {advice}", **env).exited(0).text


class TestResume:
    def stop(self, project, number=signal.SIGKILL, options=""):
        """Leave a run in which two YAML cases and one Python test have ended."""
        shutil.copytree(COUNTRIES / "tideland", project.root / "own/tideland")
        project.env["PYTHONPATH"] = str(project.root / "own")
        project.write("t/a.yaml", [case(), failing()])
        project.write(
            "t/test_b.py",
            "import os, time, pytest\n"
            "@pytest.mark.parametrize('n', range(3), ids=lambda n: os.urandom(4).hex())\n"
            "def test_it(n):\n"
            "    if n == 1 and not os.path.exists('waiting'):\n"
            "        open('waiting', 'w'); time.sleep(100)\n"
            "    open('ran', 'a').write(str(n))\n",
        )
        project.write("t/test_c.py", "def test_last(): pass\n")
        process = project.start(f"lowtide run t --workers 1 {options}")
        wait_until((project.root / "waiting").exists)
        process.send_signal(number)
        process.communicate(timeout=30)
        return next(project.root.glob("lowtide-results/journals/*"))

    @pytest.mark.parametrize(("number", "words"), [(signal.SIGKILL, "t"), (signal.SIGINT, "")])
    def test_no_finished_case_runs_again(self, project, number, words):
        journal = self.stop(project, number)
        if number == signal.SIGKILL:
            journal.write_bytes(journal.read_bytes() + b'{"event": "end", "case": "t/te')
        result = project.call(f"run {words} --resume").exited(1)
        assert result.outcomes == ["passed", "failed", *["passed"] * 4]
        assert (project.root / "ran").read_text() == "012"
        assert (result.data["problems"], result.run["complete"], result.run["part"]) == (
            [],
            True,
            None,
        )
        assert len([e for e in result.events("start") if e["case"] == "t/a.yaml::1"]) == 1
        whole = result.data
        assert project.call("run --resume").exited(1).data == whole

    def test_a_change_is_named_and_the_results_are_kept(self, project):
        journal = self.stop(project)
        before = journal.read_bytes()
        project.call("run t --resume --exact -i tax").refused("--exact", "--ignore-variables")
        project.write("site/new-1.0.dist-info/METADATA", "Name: new\nVersion: 1.0\n")
        project.write("own/tideland/parameters/tax/rate.yaml", "values: {}")
        project.write("t/a.yaml", [case(), case()])
        refusal = project.call(
            "run t --resume", PYTHONPATH=f"{project.root}/own:{project.root}/site"
        )
        refusal.refused("t/a.yaml", "tideland/parameters/tax/rate.yaml", "the package new")
        assert journal.read_bytes() == before

    def test_with_nothing_to_resume(self, project):
        project.write("a.yaml", [case()])
        project.call("run a.yaml --resume").refused("holds no run to resume")


def test_stopping_early_across_batches_and_going_on(project):
    project.settings('[tool.lowtide.batches]\na = {paths = ["a.yaml"]}\nb = {paths = ["b.yaml"]}')
    project.write("a.yaml", [failing(), case(), failing(), case()])
    project.write("b.yaml", [case()])

    def outcomes(result):
        return [each["outcome"] for run in result.data["runs"] for each in run["cases"]]

    first = project.call("run -x --workers 1").exited(1)
    assert outcomes(first) == ["failed", *["not_run"] * 4]
    assert "only part of the suite" in (first.out / "summary.md").read_text().splitlines()[0]
    project.call("run --baseline lowtide-results --out other").refused("only part of its suite")
    second = project.call("run --maxfail 2 --workers 1").exited(1)
    assert outcomes(second) == ["failed", "passed", "failed", "not_run", "not_run"]
    assert outcomes(project.call("run --resume").exited(1)) == ["failed", "passed"] * 2 + ["passed"]


@pytest.mark.slow
def test_the_last_failures_alone_run_again_even_when_they_have_moved(project):
    project.write("t/a.yaml", [case("fine"), failing("wrong")])
    project.write("t/test_b.py", "def test_good(): pass\ndef test_bad(): assert False\n")
    project.call("run t").exited(1)
    project.write("t/a.yaml", [case("new"), case("fine"), case("wrong")])
    result = project.call("run t --last-failed").exited(1)
    assert [(each["name"], each["outcome"]) for each in result.run["cases"]] == [
        ("wrong", "passed"),
        ("test_bad", "failed"),
    ]
    project.write("t/test_b.py", "def test_good(): pass\ndef test_bad(): pass\n")
    last = project.call("run --lf").exited(0)
    assert (last.outcomes, last.run["part"]) == (["passed"], "--last-failed")
    assert project.call("run --lf").exited(0).outcomes == ["passed"] * 5


@pytest.mark.slow
def test_k_matches_the_names_of_cases_and_tests_and_is_no_shard_of_the_whole(project):
    project.write(
        "t/a.yaml", [case("a pensioner"), failing("a student"), case("a retired student")]
    )
    project.write("t/test_b.py", "def test_pensioner(): pass\ndef test_other(): assert False\n")
    result = project.call("run t -k 'pensioner or retired'").exited(0)
    assert [each["name"] for each in result.run["cases"]] == [
        "a pensioner",
        "a retired student",
        "test_pensioner",
    ]
    project.call("run t -k nobody").exited(5)
    project.call("run t -k 'a or'").refused("not an expression")
    project.call("run t --shard 1/2 --out shards/1 -k pensioner")
    project.call("run t --shard 2/2 --out shards/2")
    assert "not all of the whole suite" in project.call("report shards").exited(3).text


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


def test_the_time_left_forgets_a_slow_beginning(capsys):
    display = Display()
    display(events.Resumed(Setup("run"), "all", 10_000, at=0.0))
    display(events.Phase("", at=0.0))
    display(events.Start("a.yaml::0", 1, "verdict", at=0.0))
    for now in itertools.accumulate([6.0] * 100 + [0.1] * 3900):
        display(events.End("a.yaml::0", "passed", 1, at=now))
    # The pace of the first 100 cases would have given 990 minutes.
    minutes = list(map(int, re.findall(r"about (\d+) min left", capsys.readouterr().out)))
    assert (max(minutes), minutes[-1]) == (16, 10)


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


def test_a_file_that_turns_out_to_have_no_test_leaves_nothing_set_up(project):
    project.write("t/deep/a.yaml", [case()])
    project.write("t/deep/test_a.py", "")
    project.write("t/test_b.py", "def test_b(): pass\n")
    result = project.call("run t --workers 1 --no-fork").exited(0)
    assert result.outcomes.count("passed") == 2


def test_an_interrupted_profile_does_not_recommend_resuming(project):
    project.write("a.yaml", [case(), fault("sleeps", 30)])
    process = project.start("lowtide profile a.yaml --workers 1")
    wait_until(lambda: any('"end"' in x.read_text() for x in project.root.glob("**/*.jsonl")))
    process.send_signal(signal.SIGINT)
    text, _ = process.communicate(timeout=30)
    assert ("nterrupted" in text, "--resume" in text) == (True, False)
