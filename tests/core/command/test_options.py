"""The engines' flags, the settings and addresses choose the cases and load the country."""

import importlib
import sys

import pytest

from lowtide.cli import parse
from support import (
    ENGINE,
    ENGINE_COMMAND,
    IS_POLICYENGINE,
    case,
    failing,
    openfisca_only,
    prints_its_log,
)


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


def test_any_line_of_a_case_or_a_test_names_it(project):
    project.write("a.yaml", [case("first"), failing("second"), case("third")])
    project.write("test_b.py", "def test_one(): pass\n\ndef test_two():\n    pass\n")
    result = project.call("run a.yaml:9 test_b.py:4").exited(1)
    assert [each["name"] for each in result.run["cases"]] == ["second", "test_two"]
    assert "Rerun: lowtide run a.yaml:7 " in result.text
    assert "a.yaml::" not in result.text
    project.call("run a.yaml:0").refused("a.yaml:0 is not a case")
