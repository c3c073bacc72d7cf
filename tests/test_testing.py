"""The fixture, used from an outer session that keeps its own plugins and reruns."""

import sys

import pytest

from lowtide.core.run.nested import NestedSessionError
from support import COUNTRIES, case, failing

RETENTION = """
import gc, weakref, pytest

class Payload: pass
made = []

@pytest.mark.flaky(reruns=0)
def test_marked(): pass

def test_fails():
    payload = Payload()
    made.append(weakref.ref(payload))
    assert False

def test_it_died():
    gc.collect()
    assert [reference() for reference in made] == [None]
"""

OUTER = """
pytest_plugins = ["lowtide.testing"]

def test_flaky(request, nested_session):
    assert nested_session("inner.py").outcomes == ("failed",)
    assert request.node.execution_count == 2
"""


def test_the_outer_session_reruns_and_the_nested_one_does_not(project):
    project.write("test_outer.py", OUTER)
    project.write("inner.py", "tries = []\ndef test_twice(): tries.append(1); assert tries[1:]\n")
    pytest_with = [sys.executable, "-m", "pytest", "-p", "no:flaky"]
    result = project.shell([*pytest_with, "test_outer.py"], PYTEST_ADDOPTS="--reruns 1")
    assert "1 passed, 1 rerun" in result.exited(0).text
    project.shell([*pytest_with, "inner.py"], PYTEST_ADDOPTS="--reruns 1").exited(0)


def test_retaining_plugins_are_off_unless_allowed(project, nested_session):
    test = project.write("test_inner.py", RETENTION)
    isolated = nested_session(test)
    assert (isolated.plugins, isolated.outcomes) == ((), ("passed", "failed", "passed"))
    allowed = nested_session(test, allow=["rerunfailures"])
    assert (allowed.plugins, allowed.outcomes) == (
        ("rerunfailures",),
        ("passed", "failed", "failed"),
    )
    with pytest.raises(AssertionError, match="test_it_died"):
        allowed.assert_passed()


@pytest.mark.engine
def test_every_way_of_switching_them_on_is_undone(project, nested_session, monkeypatch):
    project.write(
        "pytest.ini",
        "[pytest]\naddopts = --strict-config --strict-markers -n 2 --force-flaky -p rerunfailures"
        " --mine kept\nreruns = 3\nrequired_plugins = pytest-xdist\n",
    )
    project.write(
        "conftest.py",
        "pytest_plugins = ['xdist.plugin']\n"
        "def pytest_addoption(parser): parser.addoption('--mine')\n"
        "def pytest_configure(config): assert config.getoption('mine') == 'kept'\n",
    )
    monkeypatch.setenv("PYTEST_ADDOPTS", "--reruns 2 --reruns-delay=1 --max-runs 4")
    monkeypatch.setenv("PYTEST_PLUGINS", "flaky.flaky_pytest_plugin")
    result = nested_session(project.write("test_inner.py", RETENTION))
    assert (result.plugins, result.outcomes) == ((), ("passed", "failed", "passed")), result.output


def test_a_plugin_that_gets_in_anyway_is_found(project, nested_session):
    project.write(
        "conftest.py",
        "def pytest_configure(config):\n"
        "    import flaky.flaky_pytest_plugin as plugin\n"
        "    config.pluginmanager.register(plugin, 'smuggled')\n",
    )
    with pytest.raises(NestedSessionError, match="loaded flaky"):
        nested_session(project.write("test_inner.py", "def test_a(): pass\n"))


def test_a_session_that_dies_or_hangs_has_no_result(project, nested_session):
    with pytest.raises(NestedSessionError, match="died with status 0"):
        nested_session(project.write("test_a.py", "import os\ndef test_a(): os._exit(0)\n"))
    with pytest.raises(NestedSessionError, match="took over 1 s"):
        nested_session(project.write("test_b.py", "import time\ntime.sleep(60)\n"), timeout=1)


def test_yaml_cases_run_when_a_country_is_named(project, nested_session, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(COUNTRIES))
    result = nested_session(project.write("a.yaml", [case(), failing()]), country="tideland")
    assert (result.exit_code, result.outcomes) == (1, ("passed", "failed"))
