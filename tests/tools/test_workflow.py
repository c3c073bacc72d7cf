"""The reusable workflow, through pushes and pull requests under GitHub's cache rules."""

import json
import shutil

import pytest
import yaml

from local_runner import LocalRunner
from marsh_files import marsh, marsh_case, replace_in
from support import COUNTRIES, REPOSITORY, case, fault

GREEN = [0, 0, 0]


@pytest.fixture
def country(project):
    shutil.copytree(COUNTRIES / "tideland", project.root / "tideland")
    project.env["PYTHONPATH"] = str(project.root)
    batches = (f'[tool.lowtide.batches.{name}]\npaths = ["tests/{name}"]' for name in "ab")
    project.settings("workers = 1\n" + "\n".join(batches))
    project.write("tests/a/a.yaml", [case(), case("eagle")])
    project.write("tests/b/b.yaml", [case("eel")])
    return project


@pytest.fixture
def runner(country, tmp_path_factory):
    def make(**inputs):
        country.call("init").exited(0)
        store, inputs = tmp_path_factory.mktemp("store"), {"shards": 1, "review": False} | inputs
        return LocalRunner(country.root, store, country.env, installs=False, **inputs)

    return make


def newest_results(runner):
    return runner.cache.folder / str(len(runner.cache.entries) - 1) / "results.json"


def test_a_pull_request_always_selects_against_the_default_branch(country, runner):
    runner = runner(affected=True)
    assert runner.run()[0] == GREEN
    country.write("tests/b/b.yaml", [case("all of this batch is new")])
    for _ in range(2):
        codes, report = runner.run(pull_request=1)
        assert (codes, "2 unaffected" in report.summary) == (GREEN, True)
        assert "Cache save failed" not in runner.log
    assert [ref for ref, _ in runner.cache.entries] == ["refs/heads/main"]


def test_a_pull_request_is_reviewed_in_the_one_run_that_gives_its_verdict(country, runner):
    runner = runner(review=True)
    country.shell("git init -q").exited(0)
    for rate in ("0.1", "0.2"):
        country.write("tideland/parameters/tax/rate.yaml", f"values: {{2000-01-01: {rate}}}")
        country.shell("git add -A").exited(0)
        country.shell("git -c user.name=T -c user.email=t@example.org commit -qm rate").exited(0)
    codes, report = runner.run(pull_request=1)
    assert codes == [0, 1, 1]
    assert "| tax.rate | 2000-01-01 | 0.1 | 0.2 |" in report.summary
    assert "3 new failures" in report.summary
    kept = {file.name for file in (runner.store).glob("run-*/lowtide-report/*")}
    assert ("report.html" in kept, "journals" in kept) == (True, False)


def test_a_baseline_that_cannot_be_used_is_named_and_replaced(country, runner):
    country.settings('[tool.lowtide.batches.a]\npaths = ["tests/a"]')
    runner = runner(arguments="-n eagle")
    assert runner.run()[0] == GREEN
    runner.context["inputs.arguments"] = ""
    codes, report = runner.run()
    assert (codes, "only part of its suite" in report.summary) == (GREEN, True)
    assert "::warning title=lowtide::The baseline was not used" in report.log
    assert json.loads(newest_results(runner).read_text())["runs"][0]["part"] is None
    newest_results(runner).write_text('{"format": 1, "ex')
    assert (runner.run()[0], "cached results cannot be read" in runner.log) == (GREEN, True)
    assert len(runner.cache.entries) == 3


def test_a_limit_on_growth_is_applied_to_the_merged_shards_and_then_moves_on(country, runner):
    country.settings('[tool.lowtide.batches.a]\npaths = ["tests/a"]')
    runner = runner(arguments="--max-peak-growth 10%", shards=2)
    assert runner.run()[0] == [0, 0, 0, 0]
    country.write("tests/a/heavy.yaml", [fault("swells", 150)])
    codes, report = runner.run()
    assert (codes, "peak grew" in report.summary) == ([0, 0, 0, 1], True)
    assert len(runner.cache.entries) == 2


def test_vectors_fails_only_on_a_finding_that_the_default_branch_lacks(tmp_path):
    project = marsh(tmp_path / "marsh")
    project.write("pyproject.toml", "")
    cases = [marsh_case("a", {"pay": pay}, tax=pay / 10, lent=pay + 5) for pay in (10, 20)]
    project.write("tests/a.yaml", cases)
    replace_in(project, "marsh/variables/lent.py", "+ 5", "* 0 + person('pay', period)[0] + 5")
    project.call("init tests -c marsh").exited(0)
    store, inputs = tmp_path / "store", {"shards": 1, "vectors": True, "review": False}
    runner = LocalRunner(project.root, store, project.env, installs=False, **inputs)
    assert (runner.run()[0], "No earlier findings" in runner.log) == ([0, 0, 0, 0], True)
    assert (runner.run(pull_request=1)[0], "No earlier" in runner.log) == ([0, 0, 0, 0], False)
    replace_in(project, "marsh/variables/tax/tax.py", "period) *", "period).max() *")
    codes, report = runner.run(pull_request=1)
    assert (codes, "1 new finding" in report.summary) == ([0, 0, 0, 1], True)


def test_init_passes_on_no_secret_and_shows_how_to_add_those_of_the_test_step(country):
    tests = {"run": "make test", "env": {"NUMBER": "${{ secrets.NUMBER }}", "A": "b"}}
    deploy = {"run": "pip3 install wheel pytest==5.4.3", "env": {"GH": "${{ secrets.DEPLOY }}"}}
    jobs = {"test": {"steps": [tests]}, "deploy": {"steps": [deploy]}}
    country.write(".github/workflows/theirs.yml", {"jobs": jobs})
    text = country.call("init").exited(0).text
    written = (country.root / ".github/workflows/lowtide.yml").read_text()
    assert ("secrets" in written, "DEPLOY" in text) == (False, False)
    completed = yaml.safe_load(written + text.partition("lowtide.yml:\n")[2])
    assert completed["jobs"]["suite"]["secrets"] == {"env": "NUMBER=${{ secrets.NUMBER }}\n"}
    assert ("merge_group" in completed[True], "group" in completed["concurrency"]) == (True, True)
    if shutil.which("actionlint"):
        country.shell("git init -q").exited(0)
        country.shell("actionlint .github/workflows/lowtide.yml").exited(0)


def test_each_secret_value_reaches_the_tests_whole_and_is_masked(country, runner):
    values = {
        "OTHER": "a b=100%",
        "EMPTY": "",
        "KEY": "-----BEGIN KEY-----\nabc\n\ndEf=\n-----END KEY-----",
        # The runner would drop the matrix, if the job that makes it masked a "1".
        "TIDELAND_NUMBER": "1",
    }
    secrets = "".join(f"{name}={value}\n" for name, value in values.items())
    country.settings('[tool.lowtide.batches.a]\npaths = ["tests/a"]')
    country.write("tests/a/a.yaml", [fault("reads_environment")])
    dump = "python -c 'import json, os; print(json.dumps(dict(os.environ)))' > seen.json"
    runner = runner(secrets=f"{secrets}BLOCK<<END\nA=1\nB=2\nEND\n", prepare=dump)
    assert runner.run()[0] == GREEN
    seen = json.loads((country.root / "seen.json").read_text())
    assert {name: seen[name] for name in (*values, "BLOCK")} == values | {"BLOCK": "A=1\nB=2"}
    masked = {line.removeprefix("::add-mask::") for line in runner.log.splitlines()}
    assert {"a b=100%25", "-----BEGIN KEY-----", "dEf=", "A=1"} <= masked
    assert all("timeout-minutes" in job for job in runner.workflow["jobs"].values())
    runner.context["secrets.env"] = "just-a-token"
    codes, _ = runner.run()
    assert (codes[1], "must start with NAME=" in runner.log) == (1, True)
    assert "just-a-token" not in runner.log


@pytest.mark.parametrize("is_killed", [False, True])
def test_no_artifact_holds_a_secret_that_the_tests_printed(country, runner, is_killed):
    country.settings('[tool.lowtide.batches.a]\npaths = ["tests/a"]')
    country.write("tests/a/conftest.py", "import os\nprint('PIN', os.environ['PIN'])")
    kill = "next(x for x in psutil.Process().parents() if '--shard' in x.cmdline()).kill()"
    body = kill if is_killed else "raise ValueError(os.environ['PIN'])"
    country.write("tests/a/test_pin.py", f"import os, psutil\ndef test_pin():\n    {body}")
    runner = runner(secrets="PIN=hush\n")
    assert runner.run()[0] == ([0, -9, 3] if is_killed else [0, 1, 1])
    uploaded = [path for path in runner.store.glob("run-*/**/*") if path.is_file()]
    assert [path for path in uploaded if b"hush" in path.read_bytes()] == []
    kinds = {path.suffix for path in uploaded}
    assert (".jsonl" in kinds, ".log" in kinds) == (True, True)


def test_the_workflow_that_the_last_release_wrote_still_works(country, runner):
    country.settings('[tool.lowtide.batches.a]\npaths = ["tests/a"]')
    shutil.copytree(REPOSITORY / "tests/released-workflows", country.root / ".github/workflows")
    runner = runner(affected=True)
    assert "secrets" not in runner.workflow[True]["workflow_call"]
    assert runner.run()[0] == GREEN
    codes, report = runner.run(pull_request=1)
    assert (codes, "2 unaffected" in report.summary) == (GREEN, True)


@pytest.mark.parametrize("affected", [False, True])
def test_a_limit_on_growth_blocks_a_pull_request_that_is_reviewed(country, runner, affected):
    country.settings('max-peak-growth = "10%"\n[tool.lowtide.batches.a]\npaths = ["tests/a"]')
    runner = runner(review=True, affected=affected)
    country.commit()
    assert runner.run()[0] == GREEN
    country.write("tests/a/heavy.yaml", [fault("swells", 150)])
    country.commit()
    codes, report = runner.run(pull_request=1)
    assert (codes, "peak grew" in report.summary) == ([0, 0, 1], True)
