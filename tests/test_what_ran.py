"""What is reported is what ran, every planned test has its outcome, and no result is lost."""

import json
import shutil
import signal
from xml.etree import ElementTree

import pytest

from support import COUNTRIES, MIB, Result, case, failing, fault, wait_until

REPLACING = "import shutil\nshutil.copy('replacement', 't/a.yaml')\n"


def test_a_file_that_is_replaced_while_the_country_loads(project):
    project.write("t/a.yaml", [case("good"), failing("bad")])
    project.write("replacement", [case("new"), case("good")])
    project.write("t/conftest.py", REPLACING)
    result = project.call("run t").exited(0)
    assert [each["name"] for each in result.run["cases"]] == ["new", "good"]
    assert "t/a.yaml was changed after it had been planned" in result.text
    project.write("t/a.yaml", [case("good"), failing("bad")])
    project.call("run t/a.yaml::1").exited(3)


def test_shards_that_ran_different_code_do_not_merge(project):
    shutil.copytree(COUNTRIES / "tideland", project.root / "own/tideland")
    project.env["PYTHONPATH"] = str(project.root / "own")
    project.write("t/a.yaml", [case(), case()])
    project.shell("git init -q").exited(0)
    project.shell("git -c user.name=a -c user.email=a@example.org commit -qm a --allow-empty")
    for number in (1, 2):
        project.call(f"run t --shard {number}/2 --out shards/{number}").exited(0)
    commit = project.shell("git rev-parse HEAD").text.strip()
    assert project.call("report shards").exited(0).run["commit"] == commit
    project.write("own/tideland/parameters/tax/other.yaml", "values: {2000-01-01: {value: 1}}")
    project.call("run t --shard 2/2 --out shards/2").exited(0)
    text = project.call("report shards").exited(3).text
    assert "ran different code: they differ in tideland/parameters/tax/other.yaml" in text


def test_a_path_is_not_taken_for_a_variable(project):
    project.settings('[tool.lowtide.batches.b]\npaths = ["old"]')
    project.write("old/a.yaml", [case()])
    project.write("new/a.yaml", [failing()])
    project.call("run -i salary new/a.yaml").refused("-i took the path new/a.yaml")
    project.call("run -o tax new").refused("-o took the path new")
    assert "-o names taxx, which is no variable" in project.call("run -o taxx").exited(0).text


def test_a_gate_that_compared_nothing_is_missed(project):
    project.write("a.yaml", [case()])
    project.write("b.yaml", [case()])
    project.call("run a.yaml --out old").exited(0)
    text = project.call("run b.yaml --baseline old --max-peak-growth 10%").exited(1).text
    assert "has no run of that name in the baseline, which holds a.yaml" in text
    project.call("run b.yaml --baseline old").exited(0)


def test_python_files_and_tests_that_are_dropped_have_outcomes(project):
    project.write("t/test_dropped.py", "def test_a(): assert False\n")
    project.write("t/test_empty.py", "")
    project.write("t/test_kept.py", "def test_a(): pass\ndef test_b(): assert False\n")
    project.write("t/conftest.py", "collect_ignore = ['test_dropped.py']\n")
    cases = project.call("run t", PYTEST_ADDOPTS="-k test_a").exited(0).run["cases"]
    assert {each["id"]: each["outcome"] for each in cases} == {
        "t/test_dropped.py": "skipped",
        "t/test_empty.py": "skipped",
        "t/test_kept.py::test_a": "passed",
        "t/test_kept.py::test_b": "skipped",
    }


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs pytest 9")
def test_a_skipped_subtest_does_not_skip_its_test(project):
    project.write(
        "test_a.py",
        "import pytest\n"
        "def test_part(subtests):\n    with subtests.test(): pytest.skip('this part')\n"
        "def test_whole(subtests):\n    with subtests.test(): pass\n    pytest.skip('the rest')\n",
    )
    assert project.call("run test_a.py").exited(0).outcomes == ["passed", "skipped"]


def test_quitting_the_debugger_keeps_the_failure(project):
    project.write("a.yaml", [failing(), case()])
    result = project.call("run a.yaml --pdb", stdin="q\n").exited(1)
    assert result.outcomes == ["failed", "not_run"]
    assert "differs from 1" in result.run["cases"][0]["message"]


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


def test_the_default_budget_leaves_the_reserve(project):
    project.write("a.yaml", [case()])
    run = project.call("run a.yaml --reserve 2GiB").exited(0).run
    assert run["budget_bytes"] < run["machine"]["available_bytes"] - 2048 * MIB
    project.call("run a.yaml --reserve 9000GiB").refused("--reserve")


def test_a_replay_takes_the_options_that_it_can_and_refuses_the_others(project):
    project.write("a.yaml", [case()])
    project.call("run a.yaml --out old").exited(0)
    run = project.call("reproduce --from old --runner ubuntu-slim --out new").exited(0).run
    assert run["headroom_bytes"] == 5 * 10**9 - run["peak_bytes"]
    project.call("reproduce --from old -n other").refused("--name-filter has no effect")
    project.call("reproduce -c tideland -- true").refused("--country-package has no effect")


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


@pytest.mark.engine
def test_a_failures_output_is_its_last_megabyte(project):
    project.write("a.yaml", [fault("prints", 8, expect=0)])
    result = project.call("run a.yaml").exited(1)
    output = result.run["cases"][0]["output"]
    assert 999_000 < len(output.encode()) <= 1_000_000
    assert output.endswith("the end\n")
