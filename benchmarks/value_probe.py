"""A pytest plugin that notes a digest of every array that each PolicyEngine case calculated.

Outcomes alone would hide a difference that is within a case's margin, or in an unchecked variable.
"""

import hashlib
import json
import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        if simulation := getattr(item, "simulation", None):
            arrays = sorted(_arrays(simulation))
            digest = hashlib.sha256(repr(arrays).encode()).hexdigest()
            siblings = [other for other in item.session.items if other.path == item.path]
            record = [f"{item.path}::{siblings.index(item)}", len(arrays), digest]
            with open(os.environ["VALUE_PROBE"], "a") as file:
                file.write(json.dumps(record) + "\n")


def _arrays(simulation):
    for name in simulation.tax_benefit_system.variables:
        holder = simulation.get_holder(name)
        for period in holder.get_known_periods():
            array = holder.get_array(period)
            yield name, str(period), repr(None if array is None else array.tolist())
