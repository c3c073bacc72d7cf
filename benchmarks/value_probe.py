"""A pytest plugin that notes a digest of every array that each YAML case calculated.

Outcomes alone would hide a difference that is within a case's margin, or in an unchecked variable.
It looks no variable up, so that it adds nothing to what a case is recorded to depend on.
"""

import hashlib
import json
import os

import pytest

_INDEX = pytest.StashKey()
# Opened now, because a file that a case opens is one of its dependencies.
_OUT = os.open(os.environ["VALUE_PROBE"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@pytest.hookimpl(specname="pytest_collect_file", wrapper=True)
def pytest_number_the_cases():
    collectors = yield
    for collector in (each for each in collectors if hasattr(each, "should_ignore")):
        collector.collect = _numbering(collector.collect)
    return collectors


def _numbering(collect):
    def numbered():
        for index, item in enumerate(collect()):
            item.stash[_INDEX] = index
            yield item

    return numbered


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    finally:
        if simulation := getattr(item, "simulation", None):
            write_digest(f"{item.path}::{item.stash[_INDEX]}", _arrays(simulation))


def write_digest(case, values):
    values = sorted(values)
    digest = hashlib.sha256(repr(values).encode()).hexdigest()
    os.write(_OUT, f"{json.dumps([case, len(values), digest])}\n".encode())


def _arrays(simulation):
    # OpenFisca is slow to write a period, and a case has the same few for thousands of arrays.
    texts = {}
    for population in simulation.populations.values():
        for name, holder in population._holders.items():
            # The public way parses each period again, which is slow, and skips other branches.
            for period, array in holder._memory_storage._arrays.items():
                text = texts.get(period) or texts.setdefault(period, str(period))
                yield name, text, repr(array.tolist())
