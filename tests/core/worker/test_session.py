"""lowtide against the engine's own command, case by case."""

import importlib.util
import json
import shutil
from pathlib import Path

import pytest

from support import (
    ENGINE_COMMAND,
    HAS_INLINE_PARAMETERS,
    REPOSITORY,
    TEMPLATE,
    case,
    every_kind_of_failure,
    fault,
    openfisca_only,
    outcomes,
    policyengine_only,
    prints_its_log,
    reformed,
    slow_on_policyengine,
)

pytestmark = pytest.mark.engine


def engine_outcomes(project, *arguments):
    probe = project.root / "probe.jsonl"
    probe.unlink(missing_ok=True)
    project.shell(
        [*ENGINE_COMMAND, *arguments],
        PYTHONPATH=f"{project.env['PYTHONPATH']}:{REPOSITORY / 'benchmarks'}",
        PYTEST_PLUGINS="outcome_probe",
        OUTCOME_PROBE=str(probe),
    )
    found = dict(map(json.loads, probe.read_text().splitlines())).items()
    return {name.removeprefix(f"{project.root}/"): outcome for name, outcome in found}


def by_id(run):
    return {each["id"]: each["outcome"] for each in run["cases"]}


@slow_on_policyengine
def test_country_template_with_failures_added(project):
    template = Path(importlib.util.find_spec(TEMPLATE).origin).parent
    shutil.copytree(template / "tests", project.root / "suite")
    salary = {"period": "2017-01", "input": {"salary": 2000}}
    project.write(
        "suite/added.yaml",
        [
            {**salary, "output": {"income_tax": 1}},
            {**salary, "output": {"no_such_variable": 1}},
            {**salary, "output": {"income_tax": 300}, "reforms": "no.such_reform"},
            {**salary, "output": {"income_tax": 300.0005}},
            salary,
        ],
    )
    project.write("suite/test_added.py", "def test_good(): pass\ndef test_bad(): assert False\n")
    expected = engine_outcomes(project, "suite", "-c", TEMPLATE)
    assert len(expected) > 40
    assert list(expected.values()).count("failed") >= 5

    sweep = project.lowtide(f"sweep suite -c {TEMPLATE} --reform-cache-size 0,unbounded").exited(1)
    assert [by_id(run) for run in sweep.data["runs"]] == [expected] * 2
    assert [event["case"] for event in sweep.events("start")] == [*expected] * 2
    run = project.lowtide(f"run suite -c {TEMPLATE} --workers 2").exited(1)
    assert by_id(run.run) == expected


@slow_on_policyengine
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("-r tideland.reforms.rate_20 -e tideland_extra -i bonus", "failed passed passed passed"),
        ("-n chosen -o levy", "passed failed"),
    ],
)
def test_the_engines_options(project, options, expected):
    project.write(
        "a.yaml",
        [
            case(),
            case("chosen", tax=200),
            case(output={"levy": 10}, keywords=["chosen"]),
            case(output={"tax": 200}, reforms="tideland.reforms.bonus"),
        ],
    )
    theirs = engine_outcomes(project, "a.yaml", "-c", "tideland", *options.split())
    result = project.lowtide(f"run a.yaml {options}")
    assert result.outcomes == list(theirs.values()) == expected.split()


@prints_its_log
def test_verbose_prints_the_computation_log(project):
    project.write("a.yaml", [case()])
    assert "tax<2020-01" in project.lowtide("run a.yaml -v").exited(0).text


@slow_on_policyengine
def test_predicted_builds_equal_measured_builds(project):
    extended = case(extensions=["tideland_extra"])
    order = [20, 30, 20, 40, 20, 30]
    project.write("t/a.yaml", [*map(reformed, order), case(), extended, *every_kind_of_failure()])
    project.write("t/b.yaml", [reformed(30), extended, {"reforms": "tideland.reforms.bonus"}])
    project.call("plan t --reform-cache-size 0,1,2,unbounded --out plan").exited(0)
    (plan,) = json.loads((project.root / "plan/plan.json").read_text())["batches"]
    runs = project.lowtide("sweep t --reform-cache-size 0,1,2,unbounded").exited(1).data["runs"]
    measured = {str(run["reform_cache_size"]): run["reform_builds"] for run in runs}
    assert plan["reform_builds"] == measured == {"0": 9, "1": 9, "2": 5, "unbounded": 4}
    assert [run["reform_hits"] for run in runs] == [0, 0, 4, 5]
    assert [run["reform_evictions"] for run in runs] == [9, 8, 3, 0]
    assert [run["evicted_alive"] for run in runs] == [0] * 4


@policyengine_only
def test_dotted_inputs_are_keys_as_text(project):
    rates = [1, 1.0, 1, 0.5]
    project.write("a.yaml", [case(input={"salary": 10, "tax.rate": r}, tax=10 * r) for r in rates])
    project.call("plan a.yaml --reform-cache-size unbounded --out plan").exited(0)
    assert '"reform_builds": {"unbounded": 3}' in (project.root / "plan/plan.json").read_text()
    assert project.lowtide("run a.yaml --workers 1").exited(0).run["reform_builds"] == 3


@pytest.mark.skipif(not HAS_INLINE_PARAMETERS, reason="needs openfisca-core 44")
def test_inline_parameters_build_for_every_case(project):
    inline = case(tax=500, parameters={"tax": {"rate": {"values": {"2000-01-01": {"value": 0.5}}}}})
    project.write("a.yaml", [inline, inline])
    project.call("plan a.yaml --reform-cache-size 2 --out plan").exited(0)
    assert '"reform_builds": {"2": 2}' in (project.root / "plan/plan.json").read_text()
    assert project.lowtide("run a.yaml").exited(0).run["reform_builds"] == 2


@openfisca_only
def test_a_hit_behaves_like_a_fresh_build_where_the_engines_own_goes_stale(project):
    extended = case(extensions="tideland_extra", output={"levy": 10})
    extended["input"] = {"persons": {"ann": {"salary": 1000, "levy": 10}}}
    project.write("a.yaml", [extended, case(), extended])
    theirs = engine_outcomes(project, "a.yaml", "-c", "tideland")
    assert list(theirs.values()) == ["passed", "passed", "failed"]
    runs = project.lowtide("sweep a.yaml --reform-cache-size 0,2").exited(0).data["runs"]
    assert [outcomes(run) for run in runs] == [["passed"] * 3] * 2
    assert runs[1]["reform_hits"] == 1


@policyengine_only
class TestLoadingOnce:
    def constructions(self, project, arguments, **env):
        project.write("t/a.yaml", [case(), reformed(20)])
        result = project.lowtide(arguments, TIDELAND_LOG="log", **env)
        cases = [each for each in result.run["cases"] if each["path"] == "t/a.yaml"]
        assert [each["outcome"] for each in cases] == ["passed"] * 2, result.text
        result.exited(0)
        return (project.root / "log").read_text().count("constructed")

    def test_the_imported_system_is_the_baseline(self, project):
        assert self.constructions(project, "run t --workers 2") == 1

    def test_not_if_the_country_changed_it(self, project):
        assert self.constructions(project, "run t", TIDELAND_EDITS_ITS_SYSTEM="1") == 2

    @pytest.mark.parametrize(("order", "expected"), [("reform", 1), ("file", 2)])
    def test_a_python_test_cannot_reach_the_cases_through_it(self, project, order, expected):
        project.write(
            "t/0_test.py",
            "import tideland\n"
            "def test_edit():\n"
            "    tideland.system.parameters.tax.rate.update(period='year:2000:50', value=0.7)\n"
            "    tideland.system.variables.clear()\n",
        )
        assert self.constructions(project, f"run t --order {order} --workers 1") == expected

    def test_never_with_exact(self, project):
        assert self.constructions(project, "run t --exact") == 2

    def test_not_if_a_module_holds_a_part_of_it(self, project):
        project.write(
            "t/conftest.py",
            "import tideland\nRATE = tideland.system.parameters.tax.rate\n"
            "def pytest_runtest_setup(): RATE.values_list[0].value = 0.9\n",
        )
        assert self.constructions(project, "run t") == 2


@policyengine_only
@pytest.mark.parametrize(
    "way", ["run --workers 1", "run --workers 1 --exact", "sweep --reform-cache-size 2"]
)
def test_a_shortcut_changes_no_value(project, way):
    archived = {"reforms": "tideland.reforms.archives"}
    project.write(
        "a.yaml",
        [
            fault("counts_old_sources", expect=1, **archived),
            fault("counts_old_sources", expect=2, **archived),
            case(reforms="tideland.reforms.edits_the_imported_system"),
            case(tax=900, reforms="tideland.reforms.idle"),
            case(),
        ],
    )
    assert project.lowtide(f"{way} a.yaml").outcomes == ["passed", "failed"] * 2 + ["passed"]


@policyengine_only
def test_a_hidden_way_to_the_template_is_refused_rather_than_followed(project):
    project.write("t/a.yaml", [case(tax=900, reforms="tideland.reforms.idle")])
    project.write(
        "t/conftest.py",
        "import tideland\nHELD = [tideland.system.parameters.tax.rate]\n"
        "def pytest_runtest_setup(): HELD[0].update(period='year:2000:50', value=0.9)\n",
    )
    assert "use --exact" in project.lowtide("run t").exited(1).text
