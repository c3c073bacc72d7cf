"""Release and the cache under the engine's own command, and from Python."""

import importlib.metadata
import sys

import pytest

from support import (
    ENGINE,
    ENGINE_COMMAND,
    case,
    every_kind_of_failure,
    fault,
    reformed,
    slow_on_policyengine,
)

pytestmark = pytest.mark.engine

COUNT_SURVIVORS = f"""
import gc
from {ENGINE}.simulations import Simulation

def pytest_terminal_summary(terminalreporter):
    gc.collect()
    alive = sum(issubclass(type(each), Simulation) for each in gc.get_objects())
    terminalreporter.write_line(f"{{alive}} simulations alive")
"""


def under_the_engine(project, addopts, **options):
    command = [*ENGINE_COMMAND, "t", "-c", "tideland"]
    return project.shell(command, PYTEST_ADDOPTS=addopts, **options)


def test_it_frees_every_case_only_when_asked_to(project):
    project.write("t/conftest.py", COUNT_SURVIVORS)
    held = [fault("warns"), fault("misses_attribute")]
    project.write("t/a.yaml", [case(), reformed(20), reformed(30), *held, *every_kind_of_failure()])
    unaided = under_the_engine(project, "").exited(1).text
    assert "lowtide" not in unaided.replace(str(project.root), "").replace(sys.prefix, "")
    assert "\n0 simulations alive" not in unaided

    aided = under_the_engine(project, "-p lowtide.plugin --reform-cache-size 1").exited(1).text
    assert "rerunfailures" in aided
    assert "flaky" in aided
    assert "\n0 simulations alive" in aided
    assert "size 1: 2 builds, 0 hits, 1 eviction" in aided
    for text in (unaided, aided):
        assert "5 failed, 4 passed" in text
        assert "no_such_attribute" in text
        assert "differs from 1" in text


@slow_on_policyengine
def test_reruns_and_pdb_still_work(project):
    project.write("t/a.yaml", [fault("fails_once", reforms=reformed(20)["reforms"])])
    plugin = "-p lowtide.plugin -p no:flaky"
    assert "1 rerun" in under_the_engine(project, f"{plugin} --reruns 1").exited(0).text
    project.write("t/a.yaml", [fault("misses_attribute")])
    commands = "p 'saw ' + type(simulation).__name__\ncontinue\n"
    assert "saw Simulation" in under_the_engine(project, f"{plugin} --pdb", stdin=commands).text


def test_run_tests_from_python(project):
    project.write("a.yaml", [reformed(20), reformed(20), case(tax=1)])
    script = (
        "import gc, pathlib, lowtide, tideland\n"
        "system = tideland.CountryTaxBenefitSystem()\n"
        "status = lowtide.run_tests(system, [pathlib.Path('a.yaml')], {'reform_cache_size': 0})\n"
        # Python 3.12 counts its immortal objects as frozen, so the count itself is never 0.
        "print('status', status, 'frozen', all(o is not system for o in gc.get_objects()))\n"
        "print('status', lowtide.run_tests(system, 'a.yaml', {'name_filter': 'rate'}))\n"
    )
    text = project.shell([sys.executable, "-c", script]).exited(0).text
    assert "size 0: 2 builds, 0 hits" in text
    assert "status 1 frozen False" in text
    assert "size 2: 1 build, 1 hit" in text
    assert text.endswith("status 0\n")


def test_installing_lowtide_registers_no_plugin():
    plugins = importlib.metadata.entry_points(group="pytest11")
    assert plugins
    assert not [entry for entry in plugins if entry.module.startswith("lowtide")]
