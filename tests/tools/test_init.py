"""`lowtide init`, the nox sessions, and the reusable workflow's own steps, run locally."""

import json
import re
import shutil
import sys
import tomllib

import pytest
import yaml

from local_runner import LocalRunner
from support import BIN, COUNTRIES, ENGINE, REPOSITORY, case, fault, reformed

WORKFLOWS = sorted((REPOSITORY / ".github/workflows").glob("*.yml"))
PYPROJECT = f"""\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

# A comment that must survive.
[project]
name = "tideland"
version = "1"
dependencies = ["{ENGINE}"]"""


@pytest.fixture
def country(project):
    shutil.copytree(COUNTRIES / "tideland", project.root / "tideland")
    project.write("pyproject.toml", PYPROJECT)
    project.write("tests/a.yaml", [case()] * 4 + [reformed(20), reformed(30)])
    del project.env["PYTHONPATH"]
    return project


def test_init_adds_to_a_project_and_overwrites_nothing(country):
    country.call("init").exited(0)
    text = (country.root / "pyproject.toml").read_text()
    assert text.startswith(PYPROJECT)
    assert tomllib.loads(text)["tool"]["lowtide"] == {
        "country": "tideland",
        "batches": {"all": {"paths": ["tests"]}},
    }
    workflows = country.root / ".github/workflows"
    assert (workflows / "lowtide-suite.yml").read_text() == (
        WORKFLOWS[0].parent / "suite.yml"
    ).read_text()
    caller = country.write(workflows / "lowtide.yml", "mine")
    assert country.call("init").exited(0).text.count("kept") == 3
    assert (caller.read_text(), (country.root / "pyproject.toml").read_text()) == ("mine", text)


def test_init_calls_the_workflow_where_lowtide_is_hosted(country):
    country.call("init --source git+https://github.com/OWNER/lowtide.git@v1").exited(0)
    (caller,) = (country.root / ".github/workflows").iterdir()
    job = yaml.safe_load(caller.read_text())["jobs"]["suite"]
    assert job["uses"] == "OWNER/lowtide/.github/workflows/suite.yml@v1"


def test_init_without_a_country(project):
    project.call("init").refused("found no country")


@pytest.mark.slow
def test_one_call_registers_the_sessions(country):
    country.call("init").exited(0)
    country.write("noxfile.py", "from lowtide.nox import register_sessions\nregister_sessions()\n")
    listing = country.shell([sys.executable, "-m", "nox", "--list", "--json"]).exited(0).text
    assert {session["name"] for session in json.loads(listing)} >= {"yaml_batches"}
    listing = country.shell([sys.executable, "-m", "nox", "--list"]).text
    for name in ("yaml_suite", "memory_tests", "reproduce_oom", "compare_engines", "report"):
        assert f"- {name} " in listing
    result = country.shell([sys.executable, "-m", "nox", "--", "--reform-cache-size", "1"]).exited(
        0
    )
    assert (result.run["reform_cache_size"], result.outcomes) == (1, ["passed"] * 6)


@pytest.mark.slow
def test_the_reusable_workflow_from_a_built_wheel(country, tmp_path_factory):
    store = tmp_path_factory.mktemp("store")
    country.shell([BIN / "uv", "build", "--wheel", "-o", store, REPOSITORY]).exited(0)
    (wheel,) = store.glob("*.whl")
    country.call(f"init --source 'lowtide @ {wheel.as_uri()}'").exited(0)
    inputs = {
        "shards": 2,
        "python-version": sys.executable,
        "install": "-e .\niniconfig 'tomli-w >= 1'\n",
        "prepare": "python -c 'import tomli_w'\ntouch prepared",
        "arguments": "--workers 1\n--coverage tideland\n",
    }
    runner = LocalRunner(country.root, store, country.env, **inputs)
    codes, report = runner.run()
    assert codes == [0, 0, 0, 0]
    assert "6 passed" in report.summary
    assert (store / "cache/0/results.json").exists()
    assert all(
        (country.root / name).exists() for name in ("prepared", "lowtide-results/coverage.xml")
    )

    # The second time there are durations, one case that they do not know, and a failure.
    number = {"TIDELAND_NUMBER": "1"}
    country.write("tests/b.yaml", [fault("reads_environment")])
    codes, report = runner.run()
    assert (codes[0], sorted(codes[1:3]), codes[3]) == (0, [0, 1], 1)
    assert "6 passed, 1 failed" in report.summary
    assert "Change from the baseline" in report.summary
    assert (store / "run-3/lowtide-plan-1/results.json").exists()

    runner.env, runner.context["github.run_attempt"] = runner.env | number, 2
    assert runner.shard(codes[1:3].index(1)) == 0
    report = runner.job("report")
    assert (report.code, "7 passed" in report.summary) == (0, True)
    runner.context["needs.shard.result"] = "failure"
    assert runner.job("report").code == 1

    for artifact in store.glob("run-3/lowtide-shard-1-*"):
        shutil.rmtree(artifact)
    report = runner.job("report")
    assert (report.code, "shard 2/2 is missing" in report.summary) == (3, True)

    shutil.rmtree(country.root / "tests")
    runner.context["inputs.prepare"] = ""
    assert runner.run()[0] == [1, 1]


@pytest.mark.parametrize("file", WORKFLOWS, ids=lambda file: file.name)
def test_workflows_pin_actions_and_keep_inputs_out_of_scripts(file):
    workflow = yaml.safe_load(file.read_text())
    assert workflow["permissions"] == {"contents": "read"}
    for step in (step for job in workflow["jobs"].values() for step in job["steps"]):
        assert "uses" not in step or re.search("@[0-9a-f]{40}$", step["uses"])
        assert "${{" not in step.get("run", "")


def test_init_takes_a_new_python_and_warns_of_a_source_that_a_runner_cannot_reach(country):
    country.write(".python-version", "3.15\n")
    text = country.call("init --source git+ssh://git@example.org/lowtide.git").exited(0).text
    assert "a hosted runner cannot reach git+ssh" in text
    assert "3.15" in (country.root / ".github/workflows/lowtide.yml").read_text()
