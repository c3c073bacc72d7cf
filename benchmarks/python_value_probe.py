"""A pytest plugin that notes a digest of every value that each Python test asked a simulation for.

It adds to the file of `value_probe`, and needs Python 3.12. lowtide observes it like any code of
the project, and would select every test if these hooks changed a global, used `sys.modules`, or
named an attribute that some test changes.
"""

import functools
import hashlib
import inspect
import sys
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from value_probe import write_digest

_ENGINE = "policyengine_core" if find_spec("policyengine_core") else "openfisca_core"
_CALCULATE = inspect.unwrap(import_module(f"{_ENGINE}.simulations").Simulation.calculate)
_RANDOM = "hypothesis"
"""The mark of tests that draw other inputs in each run, so that only outcomes can be compared."""
_DIGESTS = pytest.StashKey()
_TOOL, _RETURN = sys.monitoring.DEBUGGER_ID, sys.monitoring.events.PY_RETURN
sys.monitoring.use_tool_id(_TOOL, __name__)


def _returned(digests, code, offset, value):
    # What the engine asks itself for depends on what a shared simulation has already calculated.
    if not sys._getframe(2).f_globals.get("__name__", "").startswith(f"{_ENGINE}."):
        digests.add(hashlib.sha256(repr(np.asarray(value).tolist()).encode()).hexdigest())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    item.stash[_DIGESTS] = digests = set()
    is_compared = isinstance(item, pytest.Function) and not item.get_closest_marker(_RANDOM)
    sys.monitoring.register_callback(_TOOL, _RETURN, functools.partial(_returned, digests))
    sys.monitoring.set_local_events(_TOOL, _CALCULATE.__code__, _RETURN if is_compared else 0)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        if digests := item.stash[_DIGESTS]:
            write_digest(f"{item.path}::{item.nodeid.partition('::')[2]}", digests)
