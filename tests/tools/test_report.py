"""`lowtide report` gives what the command gave, and results stay until there are others."""

import json
import signal
from xml.etree import ElementTree

import pytest

from support import COUNTRIES, Result, case, failing, fault, wait_until


def test_a_gate_that_compared_nothing_is_missed(project):
    project.write("a.yaml", [case()])
    project.write("b.yaml", [case()])
    project.call("run a.yaml --out old").exited(0)
    text = project.call("run b.yaml --baseline old --max-peak-growth 10%").exited(1).text
    assert "has no run of that name in the baseline, which holds a.yaml" in text
    project.call("run b.yaml --baseline old").exited(0)


def test_an_interrupted_case_is_no_failure_and_report_says_the_same(project):
    project.write("a.yaml", [case(), fault("hangs_with_a_daemon")])
    log = project.write("log", "")
    process = project.start("lowtide run a.yaml --workers 1", TIDELAND_LOG=str(log))
    wait_until(lambda: "pids" in log.read_text())
    process.send_signal(signal.SIGINT)
    text, _ = process.communicate(timeout=30)
    result = Result(process.returncode, text, project.root / "lowtide-results").exited(130)
    assert "Failures" not in text
    assert_report_repeats(project, result)


@pytest.mark.parametrize(
    "command",
    ["report empty", "run a.yaml -c atlantis", "sweep a.yaml -c atlantis", "reproduce -- no-such"],
)
def test_results_stay_until_there_are_others(project, command):
    project.write("a.yaml", [case()])
    (project.root / "empty").mkdir()
    out = project.call("run a.yaml").exited(0).out
    before = {file: file.read_bytes() for file in [*out.glob("journals/*"), out / "results.json"]}
    assert project.call(command).code in (2, 3)
    assert {file: file.read_bytes() for file in before} == before
    assert project.call("run a.yaml::0").exited(0).run["batch"] == "a.yaml::0"
    assert len([*out.glob("journals/*"), *out.glob("incoming/**/*.jsonl")]) == 1


def assert_report_repeats(project, result):
    names = ("results.json", "summary.md", "junit.xml")
    made = {name: (result.out / name).read_text() for name in names}
    again = project.call(f"report {result.out} --out again").exited(result.code)
    assert {name: (again.out / name).read_text() for name in names} == made
    for line in (line for file in again.out.glob("journals/*") for line in file.open()):
        assert json.loads(line)["at"] >= 0


@pytest.mark.parametrize(
    ("command", "code"),
    [
        ("run a.yaml -n nothing", 5),
        (f"run a.yaml --coverage {COUNTRIES / 'tideland'}", 0),
        ("run a.yaml --baseline old --max-peak-growth 500% --min-headroom 100GiB", 1),
        ("run a.yaml b.yaml -x --workers 1", 1),
        ("sweep a.yaml --reform-cache-size 0,1", 0),
        ("leaks a.yaml --no-audit --leak-cases 9", 0),
        ("reproduce --from old --verify --out replay", 0),
        ("reproduce -- false", 1),
        ("report old --min-headroom 100GiB --runner ubuntu-slim --out merged", 1),
    ],
)
def test_report_gives_what_the_command_gave(project, command, code):
    project.write("a.yaml", [case()])
    project.write("b.yaml", [failing(), case()])
    if "old" in command:
        project.call("run a.yaml --out old").exited(0)
    result = project.call(command).exited(code)
    errors = ElementTree.parse(result.out / "junit.xml").getroot()
    assert bool(code) == (errors.get("errors") != "0" or errors.get("failures") != "0")
    assert_report_repeats(project, result)


@pytest.mark.parametrize(("least", "code"), [(5, 0), (99, 1)])
def test_coverage_that_falls_short_fails_the_whole_and_no_shard(project, least, code):
    project.settings(f"[tool.coverage.report]\nfail_under = {least}")
    project.write("t/a.yaml", [case(), case()])
    command = f"run t --coverage {COUNTRIES / 'tideland'}"
    whole = project.call(command).exited(code)
    assert ("fail_under is 99%" in whole.text) == bool(code)
    if code:
        for number in (1, 2):
            project.call(f"{command} --shard {number}/2 --out shards/{number}").exited(0)
        merged = project.call("report shards --out merged").exited(1)
        assert merged.data["coverage"] == whole.data["coverage"]
        rate = ElementTree.parse(merged.out / "coverage.xml").getroot().get("line-rate")
        assert float(rate) * 100 == pytest.approx(whole.data["coverage"], abs=0.1)


def test_a_verified_batch_excuses_no_run_of_another_command(project):
    project.write("a.yaml", [failing()])
    project.lowtide("run a.yaml --out red").exited(1)
    project.write("a.yaml", [case()])
    project.lowtide("reproduce a.yaml --memory 2GiB --verify --out green").exited(0)
    project.lowtide("report red green --out both").exited(1)
