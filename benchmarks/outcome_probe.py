"""A pytest plugin that notes each outcome under the engine's own command. It uses no lowtide."""

import json
import os
from collections import Counter

import pytest

_seen = Counter()
_ID = pytest.StashKey()


def pytest_itemcollected(item):
    is_yaml = item.path.suffix in (".yaml", ".yml")
    item.stash[_ID] = (
        f"{item.path}::{_seen[item.path] if is_yaml else item.nodeid.partition('::')[2]}"
    )
    _seen[item.path] += 1


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.when == "call" or not report.passed:
        outcome = "error" if report.failed and report.when != "call" else report.outcome
        with open(os.environ["OUTCOME_PROBE"], "a") as file:
            file.write(json.dumps([item.stash[_ID], outcome]) + "\n")
    return report
