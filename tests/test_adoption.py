"""`lowtide init`, the nox sessions, and the reusable workflow's own steps, run locally."""

import json
import re
import shutil
import sys
import tomllib

import pytest
import yaml

from support import BIN, COUNTRIES, ENGINE, REPOSITORY, case, failing, reformed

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
    country.lowtide("init").exited(0)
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
    assert country.lowtide("init").exited(0).text.count("kept") == 3
    assert (caller.read_text(), (country.root / "pyproject.toml").read_text()) == ("mine", text)


def test_init_calls_the_workflow_where_lowtide_is_hosted(country):
    country.lowtide("init --source git+https://github.com/OWNER/lowtide.git@v1").exited(0)
    (caller,) = (country.root / ".github/workflows").iterdir()
    job = yaml.safe_load(caller.read_text())["jobs"]["suite"]
    assert job["uses"] == "OWNER/lowtide/.github/workflows/suite.yml@v1"


def test_init_without_a_country(project):
    project.lowtide("init").refused("found no country")


def test_one_call_registers_the_sessions(country):
    country.lowtide("init").exited(0)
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


class LocalRunner:
    """Runs a job's `run:` steps as Actions would. Artifacts and the cache become folders."""

    def __init__(self, project, inputs):
        self.project = project
        self.workflow = yaml.safe_load((WORKFLOWS[0].parent / "suite.yml").read_text())
        declared = self.workflow[True]["workflow_call"]["inputs"]
        given = {name: spec.get("default") for name, spec in declared.items()} | inputs
        self.context = {f"inputs.{name}": value for name, value in given.items()}
        self.context |= {
            "github.run_id": 1,
            "github.run_attempt": 1,
            "inputs.python-version": sys.executable,
        }
        self.store = project.root / ".store"
        self.temp = self.store / "temp"
        self.context["runner.temp"] = self.temp

    def expand(self, value):
        return re.sub(r"\$\{\{ (.+?) \}\}", lambda match: str(self.context[match[1]]), str(value))

    def job(self, name):
        """Return the exit status of each `run:` step, the outputs and the step summary."""
        files = {
            n: self.project.write(self.store / n, "") for n in ("OUTPUT", "STEP_SUMMARY", "PATH")
        }
        for folder in self.project.root.glob("lowtide-*"):
            shutil.rmtree(folder)
        codes = []
        for step in self.workflow["jobs"][name]["steps"]:
            if "uses" in step:
                self.act(step["uses"], {k: self.expand(v) for k, v in step.get("with", {}).items()})
                continue
            if step["name"] == "Install" and (self.temp / "venv").exists():
                # Every job installs the same way, and once is enough to show that it works.
                files["PATH"].write_text(f"{self.temp}/venv/bin\n")
                continue
            env = {
                k: self.expand(v) for k, v in (self.workflow["env"] | step.get("env", {})).items()
            }
            env |= {f"GITHUB_{n}": str(file) for n, file in files.items()}
            path = ":".join([*files["PATH"].read_text().split(), self.project.env["PATH"]])
            env |= {"GITHUB_ACTIONS": "true", "RUNNER_TEMP": str(self.temp), "PATH": path}
            result = self.project.shell(["bash", "-eo", "pipefail", "-c", step["run"]], **env)
            print(result.text)
            codes.append(result.code)
        outputs = dict(line.split("=", 1) for line in files["OUTPUT"].read_text().splitlines())
        return max(codes), outputs, files["STEP_SUMMARY"].read_text()

    def act(self, action, given):
        here = self.project.root / given.get("path", "")
        if "upload-artifact" in action or "cache/save" in action:
            pairs = [(here, self.store / given.get("name", "cache"))]
        elif "cache/restore" in action:
            pairs = [(self.store / "cache", here)]
        elif "download-artifact" in action and "pattern" in given:
            pairs = [(found, here / found.name) for found in self.store.glob(given["pattern"])]
        elif "download-artifact" in action:
            pairs = [(self.store / given["name"], here)]
        else:
            pairs = []
        for source, target in pairs:
            if source.exists():
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(source, target)

    def run(self):
        code, outputs, _ = self.job("plan")
        codes = [code]
        for index, shard in enumerate(json.loads(outputs["matrix"])["shard"]):
            self.context |= {"matrix.shard": shard, "strategy.job-index": index}
            codes.append(self.job("shard")[0])
        code, _, summary = self.job("report")
        return [*codes, code], summary


def test_the_reusable_workflow_from_a_built_wheel(country):
    country.shell([BIN / "uv", "build", "--wheel", "-o", ".dist", REPOSITORY]).exited(0)
    (wheel,) = country.root.glob(".dist/*.whl")
    country.lowtide("init").exited(0)
    runner = LocalRunner(country, {"lowtide": f"lowtide @ {wheel.as_uri()}", "shards": 2})
    codes, summary = runner.run()
    assert codes == [0, 0, 0, 0]
    assert "6 passed" in summary
    assert (runner.store / "cache/results.json").exists()

    # The second time there are durations, one case that they do not know, and a failure.
    country.write("tests/b.yaml", [failing()])
    codes, summary = runner.run()
    assert (codes[0], sorted(codes[1:3]), codes[3]) == (0, [0, 1], 1)
    assert "6 passed, 1 failed" in summary
    assert "Change from the baseline" in summary
    assert (runner.store / "lowtide-plan/results.json").exists()

    shutil.rmtree(runner.store / "lowtide-shard-1")
    code, _, summary = runner.job("report")
    assert code == 3
    assert "shard 2/2 is missing" in summary


@pytest.mark.parametrize("file", WORKFLOWS, ids=lambda file: file.name)
def test_workflows_pin_actions_and_keep_inputs_out_of_scripts(file):
    workflow = yaml.safe_load(file.read_text())
    assert workflow["permissions"] == {"contents": "read"}
    for step in (step for job in workflow["jobs"].values() for step in job["steps"]):
        assert "uses" not in step or re.search("@[0-9a-f]{40}$", step["uses"])
        assert "${{" not in step.get("run", "")
