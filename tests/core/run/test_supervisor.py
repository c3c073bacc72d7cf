"""Ways in which a run could look green without being so."""

import signal

import pytest

from support import Result, case, failing, fault, is_gone, outcomes, reformed, wait_until

WAYS = ["run --workers 2", "run --no-fork", "sweep --reform-cache-size 2"]


@pytest.mark.engine
def test_a_fake_summary_and_exit_zero_is_a_crash(project):
    project.write("a.yaml", [case(), fault("fakes_success"), case()])
    result = project.lowtide("run a.yaml").exited(3)
    assert result.outcomes == ["passed", "crashed", "passed"]
    assert "exited with status 0" in result.run["cases"][1]["message"]


@pytest.mark.parametrize("way", WAYS)
def test_a_segfault_and_a_hang_cost_only_their_own_cases(project, way):
    project.write("a.yaml", [fault("segfaults"), case(), fault("sleeps", 100), case()])
    result = project.lowtide(f"{way} a.yaml --case-timeout 2").exited(3)
    assert result.outcomes == ["crashed", "passed", "timed_out", "passed"]
    crashed, _, hung, _ = result.run["cases"]
    assert "SIGSEGV" in crashed["message"]
    assert "in sleeps" in hung["message"]


def test_a_teardown_error_is_red(project):
    project.write("t/a.yaml", [case(), case("last")])
    project.write(
        "t/conftest.py",
        "import pytest\n"
        "@pytest.hookimpl(trylast=True)\n"
        "def pytest_runtest_teardown(item):\n"
        "    if item.name == 'last': raise OSError('cannot clean up')\n",
    )
    result = project.lowtide("run t").exited(1)
    assert result.outcomes == ["passed", "error"]
    assert "cannot clean up" in result.text


def test_a_teardown_error_is_red_when_a_worker_is_retired_early(project):
    project.write(
        "test_a.py",
        "import pytest, time\n"
        "kept = []\n"
        "@pytest.fixture(scope='session')\n"
        "def resource():\n"
        "    yield\n"
        "    raise OSError('cannot clean up')\n"
        "def test_grows(resource):\n"
        "    kept.append(b'x' * (230 << 20)); time.sleep(0.5)\n"
        "def test_after(): pass\n",
    )
    result = project.lowtide(f"run test_a.py --workers 1 --memory {project.loaded_mib() + 300}MiB")
    assert result.exited(1).outcomes == ["error", "passed"]
    assert len(result.events("teardown")) == 1
    assert "Error in teardown:\n    OSError: cannot clean up" in result.text


@pytest.mark.engine
def test_exitfirst_and_xdist_in_addopts_lose_no_case(project):
    project.write("pytest.ini", "[pytest]\naddopts = -x -n auto --stepwise --pdb\n")
    project.write("a.yaml", [failing(), case(), failing(), case()])
    assert project.lowtide("run a.yaml").exited(1).outcomes == ["failed", "passed"] * 2


@pytest.mark.parametrize("option", ["--setup-only", "--setup-plan"])
def test_a_case_that_pytest_never_calls_has_not_passed(project, option):
    project.write("a.yaml", [case()])
    assert project.lowtide("run a.yaml", PYTEST_ADDOPTS=option).exited(1).outcomes == ["error"]


def test_pytest_exit_with_status_zero(project):
    project.write(
        "test_a.py", "import pytest\ndef test_a(): pytest.exit('bye', 0)\ndef test_b(): pass\n"
    )
    result = project.lowtide("run test_a.py").exited(3)
    assert result.outcomes == ["crashed", "passed"]
    assert "pytest stopped during this case:\n    Exit: bye" in result.text


def test_a_conftest_that_fails_the_session_sees_the_tests(project):
    project.write("t/a.yaml", [case()])
    project.write(
        "t/conftest.py",
        "ran = []\n"
        "def pytest_runtest_call(item): ran.append(item)\n"
        "def pytest_sessionfinish(session):\n"
        "    if ran: session.exitstatus = 1\n",
    )
    result = project.lowtide("run t").exited(1)
    assert result.outcomes == ["passed"]
    assert "ended pytest with status 1" in result.text


def test_a_case_that_vanishes_in_collection_is_incomplete(project):
    project.write("t/a.yaml", [case(), case()])
    project.write(
        "t/conftest.py",
        "import pytest\n"
        "@pytest.hookimpl(wrapper=True)\n"
        "def pytest_collect_file(file_path):\n"
        "    yield\n"
        "    return []\n",
    )
    assert project.lowtide("run t").exited(3).outcomes == ["not_run"] * 2


def test_a_case_that_appears_after_planning_still_runs(project):
    project.write("t/a.yaml", [case()])
    project.write("t/conftest.py", "open('t/a.yaml', 'a').write('- {name: late}\\n')\n")
    assert project.lowtide("run t").exited(1).outcomes == ["passed", "failed"]


def test_what_pytest_is_told_to_drop_is_reported_as_skipped(project):
    project.write("t/a.yaml", [case(), failing()])
    project.write("t/ignored/b.yaml", [failing()])
    project.write(
        "t/conftest.py",
        "collect_ignore = ['ignored']\ndef pytest_collection_modifyitems(items): del items[1:]\n",
    )
    assert project.lowtide("run t").exited(0).outcomes == ["passed", "skipped", "skipped"]
    project.lowtide("run t", PYTEST_ADDOPTS="-k nothing_matches").exited(5)


def test_python_tests_and_what_no_plan_foresaw(project):
    project.write("pytest.ini", "[pytest]\naddopts = --doctest-modules\nnorecursedirs = none\n")
    project.write("t/build/a.yaml", [failing()])
    project.write("t/helper.py", '"""\n>>> 1\n2\n"""\n')
    project.write("t/test_broken.py", "import no_such_module\n")
    project.write(
        "t/test_marks.py",
        "import pytest\n"
        "@pytest.mark.xfail\n"
        "def test_x(): assert False\n"
        "@pytest.mark.parametrize('n', [1, 2])\n"
        "def test_n(n, tmp_path, capsys): print(n); assert capsys.readouterr().out == '1\\n'\n",
    )
    cases = project.lowtide("run t --workers 2").exited(1).run["cases"]
    assert {each["id"]: each["outcome"] for each in cases} == {
        "t/build/a.yaml::0": "failed",
        "t/helper.py::helper": "failed",
        "t/test_broken.py": "error",
        "t/test_marks.py::test_x": "skipped",
        "t/test_marks.py::test_n[1]": "passed",
        "t/test_marks.py::test_n[2]": "failed",
    }


def test_the_rerun_command_runs_just_that_case_in_its_batch(project):
    project.settings(
        '[tool.lowtide.batches.b]\npaths = ["my tests"]\nenv = {TIDELAND_NUMBER = "7"}'
    )
    project.write(
        "my tests/é.yaml", [case("twin"), fault("reads_environment", expect=0), case("twin")]
    )
    result = project.lowtide("run").exited(1)
    failure = result.run["cases"][1]
    assert f"my tests/é.yaml:{failure['line']}" in result.text
    assert failure["line"] == 7
    assert failure["rerun"] in result.text
    again = project.shell(failure["rerun"]).exited(1)
    assert [each["id"] for each in again.run["cases"]] == ["my tests/é.yaml::1"]


def test_outcomes_that_depend_on_the_cache_size_fail_loudly(project):
    counting = fault("counts_uses_of_its_system", reforms=reformed(20)["reforms"])
    project.write("a.yaml", [counting, counting])
    result = project.lowtide("sweep a.yaml --reform-cache-size 0,2").exited(1)
    assert [outcomes(run)[1] for run in result.data["runs"]] == ["passed", "failed"]
    assert "OUTCOMES DIFFER" in result.text
    assert result.data["disagreements"][0]["case"] == "a.yaml::1"
    assert result.data["recommendations"][0]["reform_cache_size"] is None


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_when_lowtide_is_stopped_finished_cases_stay_and_no_child_does(project, number):
    project.write("a.yaml", [case(), fault("hangs_with_a_daemon"), case()])
    log, summary = project.write("log", ""), project.write("step.md", "")
    process = project.start(
        "lowtide run a.yaml --workers 1", TIDELAND_LOG=str(log), GITHUB_STEP_SUMMARY=str(summary)
    )
    pids = wait_until(lambda: log.read_text().partition("pids")[2].split())
    assert not any(is_gone(int(pid)) for pid in pids)
    process.send_signal(number)
    text, _ = process.communicate(timeout=30)
    wait_until(lambda: all(is_gone(int(pid)) for pid in pids), 10)
    if number == signal.SIGKILL:
        result = project.call("report lowtide-results").exited(3)
        assert "cut off" in result.text
    else:
        result = Result(process.returncode, text, project.root / "lowtide-results").exited(130)
        assert "1 passed" in summary.read_text()
    assert result.outcomes == ["passed", "not_run", "not_run"]
