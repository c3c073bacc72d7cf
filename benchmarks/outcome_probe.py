"""A pytest plugin that notes each outcome under the engine's own command. It uses no lowtide.

Each line is a test and what is known of it so far, so a test's last line is the one that counts.
"""

import json
import os
from collections import Counter

import pytest

_ID = pytest.StashKey()
_OUTCOME = pytest.StashKey()
_INDEX = pytest.StashKey()
_GRAVITY = ["not_run", "skipped", "passed", "error", "failed"]
_running = []


def _note(item, outcome):
    item.stash[_OUTCOME] = outcome
    with open(os.environ["OUTCOME_PROBE"], "a") as file:
        file.write(json.dumps([item.stash[_ID], outcome]) + "\n")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    # A case's index counts the cases that a name filter leaves out too.
    kept = []
    if should_ignore := getattr(collector, "should_ignore", None):
        collector.should_ignore = lambda case: kept.append(not should_ignore(case)) or not kept[-1]
    report = yield
    for item, index in zip(report.result, (n for n, keep in enumerate(kept) if keep), strict=False):
        item.stash[_INDEX] = index
    return report


@pytest.hookimpl(trylast=True)
def pytest_collection_finish(session):
    seen = Counter()
    for item in session.items:
        name = f"{item.path}::{item.stash.get(_INDEX, item.nodeid.partition('::')[2])}"
        item.stash[_ID] = name + "'" * seen[name]
        seen[name] += 1
        _note(item, "not_run")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    _running[:] = [item]
    return (yield)


def pytest_runtest_logreport(report):
    is_subtest = hasattr(report, "context")
    if report.failed or (not is_subtest and (report.when == "call" or report.skipped)):
        outcome = "error" if report.failed and report.when != "call" else report.outcome
        if outcome in _GRAVITY:
            _note(_running[0], max(outcome, _running[0].stash[_OUTCOME], key=_GRAVITY.index))
