"""A pytest plugin that notes a digest of every value that each Python test asked a simulation for.

It adds to the file of `value_probe`. It needs Python 3.12, where it can watch a function return
without wrapping it, and so without changing what the test is recorded to depend on.
"""

import hashlib
import inspect
import json
import os
import sys

import numpy as np
import pytest

_ENGINES = ("policyengine_core.", "openfisca_core.")
_OUT = os.open(os.environ["VALUE_PROBE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
_TOOL, _RETURN = sys.monitoring.DEBUGGER_ID, sys.monitoring.events.PY_RETURN
_digests = set()


def _returned(code, offset, value):
    # What the engine asks itself for depends on what a shared simulation has already calculated.
    if not sys._getframe(2).f_globals.get("__name__", "").startswith(_ENGINES):
        _digests.add(hashlib.sha256(repr(np.asarray(value).tolist()).encode()).hexdigest())


def pytest_configure():
    sys.monitoring.use_tool_id(_TOOL, __name__)
    sys.monitoring.register_callback(_TOOL, _RETURN, _returned)


def _watch(events):
    for engine in _ENGINES:
        if module := sys.modules.get(f"{engine}simulations"):
            code = inspect.unwrap(module.Simulation.calculate).__code__
            sys.monitoring.set_local_events(_TOOL, code, events)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup(item):
    _digests.clear()
    # hypothesis draws other inputs in each run, so only its tests' outcomes can be compared.
    is_compared = isinstance(item, pytest.Function) and not item.get_closest_marker("hypothesis")
    _watch(_RETURN if is_compared else 0)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        if _digests:
            digest = hashlib.sha256(repr(sorted(_digests)).encode()).hexdigest()
            name = f"{item.path}::{item.nodeid.partition('::')[2]}"
            os.write(_OUT, f"{json.dumps([name, len(_digests), digest])}\n".encode())
