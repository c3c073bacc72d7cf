"""`lowtide run` can stop early, resume, and run a part of a suite."""

import copy
import json
import signal
import subprocess

import pytest

from support import case, failing, fault, wait_until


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


def test_an_interrupted_profile_does_not_recommend_resuming(project):
    project.write("a.yaml", [case(), fault("sleeps", 30)])
    process = project.start("lowtide profile a.yaml --workers 1")
    wait_until(lambda: any('"end"' in x.read_text() for x in project.root.glob("**/*.jsonl")))
    process.send_signal(signal.SIGINT)
    text, _ = process.communicate(timeout=30)
    assert ("nterrupted" in text, "--resume" in text) == (True, False)


def names_and_outcomes(result):
    return [(x["name"], x["outcome"]) for run in result.data["runs"] for x in run["cases"]]


def test_a_failure_is_remembered_until_it_passes_or_is_gone_whatever_ran_in_between(project):
    project.write("t/a.yaml", [failing("one"), failing("two"), case("fine")])
    project.write("t/b.yaml", [failing("three")])
    project.write("other/c.yaml", [case("elsewhere")])
    rerun = project.call("run t").exited(1).run["cases"][0]["rerun"]
    project.write("t/a.yaml", [case("one"), failing("two"), case("fine")])
    project.shell(rerun).exited(0)
    project.call("run other").exited(0)
    # A pass that checked other outputs says nothing of the failure.
    project.call("run t/b.yaml -o salary").exited(0)
    still = [("two", "failed"), ("three", "failed")]
    assert names_and_outcomes(project.call("run --last-failed").exited(1)) == still
    project.write("t/a.yaml", [case("new"), case("one"), case("two"), case("fine")])
    (project.root / "t/b.yaml").unlink()
    assert names_and_outcomes(project.call("run --lf").exited(0)) == [("two", "passed")]


def test_a_failure_with_no_name_is_not_taken_for_the_case_that_now_has_its_place(project):
    project.write("t/a.yaml", [failing("")])
    project.call("run t").exited(1)
    project.write("t/a.yaml", [case(""), failing("")])
    project.call("run t/a.yaml:1").exited(0)
    project.call("run --last-failed").exited(1)


def test_a_quick_command_does_not_cost_an_unfinished_run_its_work(project):
    project.write("t/a.yaml", [case(), failing(), case(), case()])
    project.write("b.yaml", [case()])
    project.call("run t -x --workers 1").exited(1)
    project.call("profile b.yaml").exited(0)
    project.call("run b.yaml").exited(0)
    result = project.call("run --resume").exited(1)
    assert result.outcomes == ["passed", "failed", "passed", "passed"]
    assert [each["case"] for each in result.events("start")].count("t/a.yaml::0") == 1
    assert list(result.out.glob("earlier/*/")) == []


def test_pytests_own_reports_are_whole_with_several_workers(project):
    project.write("pytest.ini", "[pytest]\naddopts = --junitxml=theirs.xml\nlog_file = all.log")
    project.write("all.log", "stale")
    for name in "ab":
        test = f"import logging\ndef test_{name}(): logging.warning('from {name}')"
        project.write(f"t/test_{name}.py", test)
        project.write(f"t/{name}.yaml", [case(), failing()])
    assert "--junitxml" in project.call("run t --workers 2 --no-fork").exited(1).text
    assert 'tests="6" failures="2"' in (project.root / "theirs.xml").read_text()
    logged = (project.root / "all.log").read_text()
    assert ("from a" in logged, "from b" in logged, "stale" in logged) == (True, True, False)


def test_no_rerun_of_a_failure_replaces_the_report_of_a_plugin(project):
    project.write("t/a.yaml", [case(), failing()])
    writes = "def pytest_sessionfinish(session): open('count', 'w').write(str(len(SEEN)))"
    project.write(
        "t/conftest.py", f"SEEN = []\ndef pytest_runtest_call(): SEEN.append(1)\n{writes}"
    )
    project.call("run t").exited(1)
    assert (project.root / "count").read_text() == "2"


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pytest.ini", "[pytest]\ntestpaths = one tw*"),
        ("pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = ["one", "two"]'),
    ],
)
def test_a_bare_command_takes_pytests_testpaths(project, file, text):
    for folder in ("one", "two", "three"):
        project.write(f"{folder}/a.yaml", [case()])
    project.write(file, text)
    project.call("plan -c tideland --out plan").exited(0)
    assert json.loads((project.root / "plan/plan.json").read_text())["batches"][0]["cases"] == 2


def test_json_has_standard_output_to_itself_and_quiet_leaves_what_matters(project):
    project.write("t/a.yaml", [case(), failing()])
    done = subprocess.run(
        ["lowtide", "run", "t", "--json"], cwd=project.root, env=project.env, capture_output=True
    )
    assert done.stdout == (project.root / "lowtide-results/results.json").read_bytes()
    assert b"Failed (exit 1)" in done.stderr
    assert "expected 1, got 100" in project.call("run t -q").exited(1).text
    assert project.call("run t/a.yaml:1 -q").exited(0).text.count("\n") == 1
    project.write("t/a.yaml", [case(output={})])
    finding, last = project.call("lint t -q").exited(1).text.splitlines()
    assert ("no-output" in finding, last.startswith("Failed")) == (True, True)


@pytest.mark.parametrize("separator", ["\u2028", "\x85"])
def test_a_line_separator_in_a_name_moves_no_later_case(project, separator):
    rest = "  period: 2020-01\n  input: {salary: 1000}\n  output: {tax: 1}\n"
    project.write("a.yaml", f'- name: "a{separator}  b"\n{rest}- name: c\n{rest}')
    assert [each["line"] for each in project.call("run a.yaml:5").exited(1).run["cases"]] == [5]
    assert [each["line"] for each in project.call("lint a.yaml --out lint").data["findings"]] == [5]


def test_resume_notices_pytests_settings_above_a_pyproject_that_has_none(project):
    inner = copy.copy(project)
    inner.root = project.root / "inner"
    project.write("pytest.ini", "[pytest]\n")
    inner.write("pyproject.toml", (project.root / "pyproject.toml").read_text())
    inner.write("a.yaml", [failing(), case()])
    inner.call("run a.yaml -x --workers 1").exited(1)
    project.write("pytest.ini", "[pytest]\nfilterwarnings = error\n")
    inner.call("run --resume").refused("../pytest.ini")
