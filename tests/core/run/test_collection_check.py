"""What ran is what was planned, and every test has an outcome."""

import shutil

import pytest

from support import COUNTRIES, case, failing, fault, slow_on_policyengine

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


def test_a_run_in_which_pytest_collects_nothing_but_skipped_modules_does_not_pass(project):
    project.write("t/test_a.py", "import pytest\npytest.importorskip('no_such_package')\n")
    project.call("run t").exited(5)
    project.write(
        "t/test_b.py", "import pytest\ndef test_b(): pytest.skip('as under the engine')\n"
    )
    project.call("run t").exited(0)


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


@slow_on_policyengine
@pytest.mark.engine
def test_a_failures_output_is_its_last_megabyte(project):
    project.write("a.yaml", [fault("prints", 8, expect=0)])
    result = project.call("run a.yaml").exited(1)
    output = result.run["cases"][0]["output"]
    assert 999_000 < len(output.encode()) <= 1_000_000
    assert output.endswith("the end\n")
