"""`lowtide leaks`: each check passes on a clean batch, and has a control that fails it."""

import gc
import sys
import types

import pytest

from lowtide.checks.leaks.holders import find_chains
from support import (
    IS_POLICYENGINE,
    case,
    every_kind_of_failure,
    failing,
    fault,
    outcomes,
    reformed,
    slow_on_policyengine,
)

QUICK = "--no-audit --leak-cases 12"


def verdicts(run):
    simulations, systems, link, plain, mixed = (check["passed"] for check in run["checks"])
    return {"simulations": simulations, "systems": systems, "link": link, "growth": (plain, mixed)}


CLEAN = {
    "simulations": True,
    "systems": True,
    "link": IS_POLICYENGINE or None,
    "growth": (True, True),
}


@pytest.mark.engine
@slow_on_policyengine
def test_failures_are_not_leaks_and_the_unaided_runner_is_the_control(project):
    project.write(
        "pytest.ini", "[pytest]\naddopts = --reruns 2 --strict-config\nreruns_delay = 5\n"
    )
    project.write("a.yaml", [case(), *every_kind_of_failure(), *map(reformed, (20, 30, 40))])
    result = project.lowtide("leaks a.yaml --no-audit --control --leak-cases 60").exited(1)
    ours, control = result.data["runs"]
    assert outcomes(ours) == ["passed", *["failed"] * 4, *["passed"] * 3]
    assert {each["attempts"] for each in ours["cases"]} == {1}
    assert verdicts(ours) == CLEAN
    assert result.data["leaks"] == []
    assert result.events("manifest")[0]["plugins"] == []
    assert verdicts(control)["simulations"] is False
    assert verdicts(control)["link"] is (False if IS_POLICYENGINE else None)
    assert "item.simulation -> Simulation" in result.text


@pytest.mark.engine
def test_a_leaked_simulation_is_traced_to_its_holder(project):
    project.write("a.yaml", [case(), fault("leaks_simulation"), fault("leaks_simulation")])
    result = project.lowtide(f"leaks a.yaml {QUICK}").exited(1)
    assert result.outcomes == ["passed"] * 3
    assert verdicts(result.run)["simulations"] is False
    leaks = {leak["chain"]: leak for leak in result.data["leaks"]}
    second = leaks["tideland.faults.CACHE[1] -> Simulation"]
    assert (second["case"], second["holder"]) == ("a.yaml::2", "the module tideland.faults")
    assert result.text.count("-> Simulation") == 1


def test_a_short_batch_is_repeated_to_three_hundred_cases(project):
    project.write("a.yaml", [case()])
    result = project.lowtide("leaks a.yaml --no-audit").exited(0)
    assert verdicts(result.run) == CLEAN
    assert "from case 100 to case 300" in (result.out / "summary.md").read_text()


def test_growing_systems(project):
    project.write("a.yaml", [case(), case(), fault("leaks_system"), case(), reformed(20)])
    result = project.lowtide(f"leaks a.yaml {QUICK}").exited(1)
    assert verdicts(result.run) == CLEAN | {"systems": False}
    assert result.data["leaks"][0]["chain"].startswith("tideland.faults.SYSTEMS[")


def test_growth_on_both_sides_of_the_threshold(project):
    project.write("a.yaml", [case(), fault("hoards", 1, reforms=reformed(20)["reforms"])])
    result = project.lowtide(f"leaks a.yaml {QUICK}").exited(1)
    assert verdicts(result.run) == CLEAN | {"growth": (True, False)}
    assert result.run["checks"][-1]["bytes_per_case"] == pytest.approx(3 * 2**20 / 8, rel=0.1)
    project.settings('leak-threshold = "4MB"')
    project.lowtide(f"leaks a.yaml {QUICK}").exited(0)


def test_an_allowed_retaining_plugin_holds_no_failed_case_not_even_the_last(project):
    project.write("a.yaml", [case(), fault("misses_attribute"), failing()])
    allowed = "--allow-plugin pytest-rerunfailures --allow-plugin flaky"
    result = project.lowtide(f"leaks a.yaml {QUICK} {allowed}").exited(1)
    assert result.events("manifest")[0]["plugins"] == ["flaky", "rerunfailures"]
    assert verdicts(result.run) == CLEAN


def test_a_session_that_cannot_run_is_never_green(project):
    project.write("a.yaml", [fault("fakes_success")])
    project.lowtide(f"leaks a.yaml {QUICK}").exited(3)
    project.lowtide(f"leaks a.yaml {QUICK} -c atlantis").exited(2)


def test_the_audit_measures_rather_than_knows(project):
    project.write("a.yaml", [case()])
    project.write("site/magpie-1.0.dist-info/METADATA", "Name: magpie\nVersion: 1.0\n")
    project.write("site/magpie-1.0.dist-info/entry_points.txt", "[pytest11]\nmagpie = magpie\n")
    project.write(
        "site/magpie.py", "NEST = []\ndef pytest_runtest_makereport(call): NEST.append(call)\n"
    )
    path = f"{project.env['PYTHONPATH']}:{project.root / 'site'}"
    plugins = (
        project.lowtide("leaks a.yaml --leak-cases 9", PYTHONPATH=path).exited(0).data["plugins"]
    )
    found = {plugin["plugin"]: plugin["retains"] for plugin in plugins}
    assert {name for name in found if found[name]} == {"flaky", "magpie", "rerunfailures"}
    assert found["xdist"] is found["hypothesispytest"] is False


class Survivor:
    pass


class Slotted:
    __slots__ = ("slot",)


def test_the_chain_is_the_shortest_even_through_frozen_objects(request, monkeypatch):
    module, survivor, slotted = types.ModuleType("hoard"), Survivor(), Slotted()
    monkeypatch.setitem(sys.modules, "hoard", module)
    slotted.slot = types.SimpleNamespace(kept=survivor)
    module.FAR = [[[[[[[survivor]]]]]]]
    module.NEAR = {"key": slotted}
    gc.freeze()
    try:
        (chain,) = find_chains([survivor], request.session)
    finally:
        gc.unfreeze()
    assert chain.text == "hoard.NEAR['key'].slot.kept -> Survivor"
    (unfound,) = find_chains([survivor], request.session, max_objects=10)
    assert "search limit" in unfound.holder
