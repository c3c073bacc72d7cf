"""Small repositories in the shapes of the real ones, and failures that an analyst can read."""

import importlib
import shutil
import sys
import tomllib
from xml.etree import ElementTree

import pytest
import yaml

from lowtide.cli import parse
from lowtide.core.process.machine import available_memory
from lowtide.core.process.meters import linux
from support import (
    COUNTRIES,
    ENGINE,
    ENGINE_COMMAND,
    IS_POLICYENGINE,
    MIB,
    case,
    failing,
    fault,
    linux_only,
    openfisca_only,
    prints_its_log,
)

COUNTRY = "from model.system import (\n    CountryTaxBenefitSystem,\n)\n"


def init(project, files, options="", **env):
    for name, content in files.items():
        project.write(name, content)
    result = project.call(f"init {options}", **env).exited(0)
    caller = yaml.safe_load((project.root / ".github/workflows/lowtide.yml").read_text())
    settings = tomllib.loads((project.root / "pyproject.toml").read_text())["tool"]["lowtide"]
    return result.text, caller, settings


def test_a_locked_country_with_its_tests_inside_and_a_step_that_runs_first(project):
    steps = [{"run": "uv sync --extra dev"}, {"run": "bash ./flip.sh"}, {"run": "uv run make test"}]
    text, caller, settings = init(
        project,
        {
            "pyproject.toml": "[project.optional-dependencies]\ndev = []\ndocs = []\n",
            "uv.lock": "",
            ".python-version": "3.14\r\n",
            "flip.sh": "",
            ".github/workflows/pr.yaml": {"jobs": {"test": {"steps": steps}}},
            "model/__init__.py": COUNTRY,
            "model/tests/policy/a.yaml": "",
            "model/tests/variables/a.yaml": "",
            "model/tests/slow/test_a.py": "",
            "model/tests/slow/data.yaml": "",
        },
    )
    inputs = caller["jobs"]["suite"]["with"]
    assert (inputs["locked"], inputs["install"]) == (True, "--extra dev")
    assert (inputs["python-version"], inputs["prepare"]) == ("3.14", "bash ./flip.sh")
    assert settings["batches"]["all"]["paths"] == ["model/tests/policy", "model/tests/variables"]
    assert caller[True] == {
        "push": {"branches": ["main"]},
        "pull_request": None,
        "merge_group": None,
    }
    assert "python-version: 3.14 (from .python-version)" in text


def test_a_dependency_group_and_the_newest_python_that_is_admitted(project):
    _, caller, _ = init(
        project,
        {
            "pyproject.toml": '[project]\nrequires-python = "<3.14"\n'
            "[dependency-groups]\ndev = []\n",
            ".github/workflows/ci.yml": "env:\n  PYTHON_VERSION: [3.10.11, 3.13.1, 3.14]\n",
            "model/__init__.py": COUNTRY,
            "tests/a.yml": "",
        },
    )
    inputs = caller["jobs"]["suite"]["with"]
    assert (inputs["install"], inputs["python-version"]) == ("-e . --group dev", "3.13")


def test_a_python_for_which_the_lock_has_a_built_numpy(project):
    _, caller, _ = init(
        project,
        {
            "pyproject.toml": '[project]\nclassifiers = ["Programming Language :: Python :: 3.12"]',
            ".github/workflows/ci.yml": "env:\n  PYTHON_VERSION: 3.13\n",
            "uv.lock": 'wheels = [{ url = "files/numpy-1.26.4-cp312-cp312-linux_x86_64.whl" }]',
            "model/__init__.py": COUNTRY,
            "tests/a.yml": "",
        },
    )
    assert caller["jobs"]["suite"]["with"]["python-version"] == "3.12"


def test_an_extension_with_a_setup_script(project):
    (project.root / "pyproject.toml").unlink()
    _, caller, settings = init(
        project,
        {
            "setup.py": "setup(install_requires=['OpenFisca-Core>=43', 'OpenFisca-Tideland<9'],\n"
            "extras_require={'test': [], 'excel': [], 'docs': []}, classifiers=['Python :: 3.9'])",
            "Makefile": 'install:\n\tpip install -e ".[test,excel]"\n',
            "local/__init__.py": "from openfisca_tideland import CountryTaxBenefitSystem\n",
            "local/town/aid.py": "class aid(Variable): pass\n",
            "tests/a.yaml": "",
        },
    )
    assert (settings["country"], settings["extensions"]) == ("openfisca_tideland", ["local"])
    inputs = caller["jobs"]["suite"]["with"]
    assert (inputs["install"], inputs["python-version"]) == ("-e .[test,excel]", "3.11")


@pytest.mark.parametrize(
    ("given", "written"),
    [
        (
            "git+ssh://git@example.org/tideline/lowtide.git",
            "git+ssh://git@example.org/tideline/lowtide.git",
        ),
        ("git+https://me:hunter22@example.org/lowtide.git", "git+https://example.org/lowtide.git"),
    ],
)
def test_the_source_loses_its_login_and_nothing_else(project, given, written):
    files = {"pyproject.toml": "", "model/__init__.py": COUNTRY, "tests/a.yaml": ""}
    text, caller, _ = init(project, files, f"--source {given}", GIT_AUTHOR_NAME="tideline")
    assert caller["jobs"]["suite"]["with"]["lowtide"] == written
    assert "hunter22" not in text


def test_extensions_and_reforms_in_the_settings_and_results_that_git_ignores(project):
    project.settings('extensions = ["tideland_extra"]\nreforms = ["tideland.reforms.rate_20"]')
    project.write("a.yaml", [case(output={"levy": 10, "tax": 200})])
    project.shell("git init -q")
    project.call("run a.yaml").exited(0)
    assert "lowtide-results" not in project.shell("git status --short").exited(0).text


def test_a_country_that_setuptools_installed_editable_is_found(project):
    project.write("pyproject.toml", "")
    project.write("a.yaml", [case()])
    project.write(
        "elsewhere/openfisca_own/__init__.py", "from tideland import CountryTaxBenefitSystem\n"
    )
    project.write("site/openfisca_own-1.dist-info/METADATA", "Name: OpenFisca-Own\nVersion: 1\n")
    project.write(
        "site/sitecustomize.py",
        "import sys\nfrom importlib.machinery import PathFinder\n"
        "class Finder:\n    def find_spec(name, *_):\n"
        f"        return PathFinder.find_spec(name, [{str(project.root / 'elsewhere')!r}])\n"
        "sys.meta_path.append(Finder)\n",
    )
    script = "from lowtide.core.command.batches import installed_countries as f; print(*f())"
    found = project.shell([sys.executable, "-c", script], PYTHONPATH=str(project.root / "site"))
    assert "openfisca_own" in found.exited(0).text.split()


def engine_flags():
    name = "policyengine_command" if IS_POLICYENGINE else "openfisca_command"
    parser = importlib.import_module(f"{ENGINE}.scripts.{name}").get_parser()
    test = parser._subparsers._group_actions[0].choices["test"]
    return [
        (flag, action)
        for action in test._actions
        for flag in action.option_strings
        if action.dest != "help"
    ]


@pytest.mark.engine
def test_every_flag_of_the_engine_means_the_same_here():
    assert len(engine_flags()) > 15
    for flag, action in engine_flags():
        value = [] if action.nargs == 0 else ["3"]
        expected = (
            True if not value else ["3"] if action.nargs == "*" else (action.type or str)("3")
        )
        assert parse("run", ["a.yaml", flag, *value]).given[action.dest] == expected, flag
    assert parse("run", ["t", "--extension", "x", "--country=y"]).cases.extensions == ["x"]


@pytest.mark.engine
@prints_its_log
def test_those_flags_reach_the_engine(project):
    project.write("a.yaml", [failing()])
    flags = ["-v", "-a", "-d", "2", "--performance", "--performance-tables"]

    def effects(command):
        text = project.shell([*command, "a.yaml", "-c", "tideland", *flags]).exited(1).text
        made = {file.name: file.unlink() for file in project.root.glob("*performance*")}
        return {line.strip() for line in text.splitlines() if "<2020-01" in line}, made

    log, files = effects(ENGINE_COMMAND)
    assert (bool(log), len(files)) == (True, 3)
    assert effects(["lowtide", "run"]) == (log, files)
    other = "--ignore-default" if IS_POLICYENGINE else "--visualize"
    project.call(f"run a.yaml {other}").refused(f"{other} has no effect")


@openfisca_only
def test_num_workers(project):
    project.write("a.yaml", [case()])
    result = project.call("run a.yaml --in-parallel --num-workers 1").exited(0)
    assert result.events("manifest")[0]["workers"] == 1


def test_page_cache_is_free_and_memory_high_is_a_limit(project):
    project.write("proc/self/cgroup", "0::/")
    stat = f"active_file {100 * MIB}\ninactive_file {50 * MIB}\nshmem {20 * MIB}"
    files = {"max": 900 * MIB, "high": 400 * MIB, "current": 300 * MIB, "stat": stat}
    for name, value in files.items():
        project.write(f"sys/fs/cgroup/memory.{name}", str(value))
    assert available_memory(project.root) == 250 * MIB


@linux_only
def test_without_smaps_rollup_the_metric_is_rss(monkeypatch):
    assert linux.metric() == "pss"
    monkeypatch.setattr(linux, "ROLLUP", "no_such_file")
    assert linux.metric() == "rss"


def test_on_actions_headroom_is_against_the_machine_that_the_job_had(project):
    project.write("a.yaml", [case()])
    run = project.call("run a.yaml", GITHUB_ACTIONS="true").exited(0).run
    assert run["headroom_bytes"] == run["machine"]["available_bytes"] - run["peak_bytes"]
    assert project.call("report").exited(0).run["headroom_bytes"] == run["headroom_bytes"]


def test_junit_has_only_what_jenkins_allows(project):
    project.write("a.yaml", [case(), failing()])
    out = project.call("run a.yaml --min-headroom 99GiB").exited(1).out
    counts = {"name", "time", "tests", "failures", "errors"}
    allowed = {"testsuites": counts, "testsuite": counts | {"skipped"}}
    root = ElementTree.parse(out / "junit.xml").getroot()
    assert [set(each.attrib) for each in (root, *root)] == [
        allowed[each.tag] for each in (root, *root)
    ]
    assert {name for each in root.iter("testcase") for name in each.attrib} == {
        "name",
        "classname",
        "time",
    }


def test_any_line_of_a_case_or_a_test_names_it(project):
    project.write("a.yaml", [case("first"), failing("second"), case("third")])
    project.write("test_b.py", "def test_one(): pass\n\ndef test_two():\n    pass\n")
    result = project.call("run a.yaml:9 test_b.py:4").exited(1)
    assert [each["name"] for each in result.run["cases"]] == ["second", "test_two"]
    assert "Rerun: lowtide run a.yaml:7 " in result.text
    assert "a.yaml::" not in result.text
    project.call("run a.yaml:0").refused("a.yaml:0 is not a case")


@pytest.mark.engine
def test_a_failure_leads_with_its_cause_and_the_countrys_own_line(project):
    shutil.copytree(COUNTRIES / "tideland", project.root / "tideland")
    source = (
        (project.root / "tideland/__init__.py").read_text().replace(".tax.rate\n", ".tax.rat\n", 1)
    )
    project.write("tideland/__init__.py", source)
    line = next(n for n, text in enumerate(source.splitlines(), 1) if text.endswith(".rat"))
    project.write("pytest.ini", "[pytest]\naddopts = --showlocals\n")
    project.settings('[tool.lowtide.batches.b]\npaths = ["t"]\nexclude = ["nothing"]')
    project.write("t/a.yaml", [case(f"number {n}") for n in range(4)])
    project.write("t/b.yaml", "- name: twice\n  output:\n    tax: 1\n    tax: 2\n")
    result = project.call("run --workers 2", PYTHONPATH=str(project.root)).exited(1)
    assert result.text.count(f"at tideland/__init__.py:{line}: return person(") == 1
    assert not any(word in result.text for word in ("pluggy", "_pytest/runner", "Builds", "copies"))
    assert len(result.run["cases"][0]["message"].splitlines()) > 10
    assert "exclude has 'nothing', which matches nothing" in result.text
    *_, first, second, _, _, _ = result.text.splitlines()
    assert first.startswith("FAILED t/a.yaml:1 number 0, and 3 more: ParameterNotFoundError")
    assert second.startswith("ERROR t/b.yaml:1 twice: Found duplicate key")
    _, _, heading, first, *_ = (result.out / "summary.md").read_text().split("\n\n")
    assert (heading, first[:20]) == ("### Failures: 5", "**FAILED t/a.yaml:1 ")


def test_a_leak_is_reported_with_its_cases_name(project):
    project.write("a.yaml", [fault("leaks_simulation") | {"name": "a widow"}])
    assert "made by a.yaml:1 a widow" in project.call("leaks a.yaml --no-audit --leak-cases 9").text
