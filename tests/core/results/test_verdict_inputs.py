"""Resuming, merging and selecting compare one list of what bears on a verdict."""

from dataclasses import replace

import pytest
from msgspec import structs

from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch, EngineOptions
from lowtide.core.plan.files import changed
from lowtide.core.results.events import Machine
from lowtide.core.results.verdict_inputs import verdict_inputs

BATCH, SETUP = Batch("all", ["t"], "tideland", "/project"), Setup("run")
MACHINE = Machine("CPython 3.12.1", "Linux x86_64", 2, 1, 1, {"numpy": "2.0"})


def differences(batch=BATCH, setup=SETUP, machine=MACHINE):
    return changed(verdict_inputs(BATCH, SETUP, MACHINE), verdict_inputs(batch, setup, machine))


def with_options(**options):
    return {"batch": replace(BATCH, options=EngineOptions(**options))}


CHANGES = {
    "Python": {"machine": structs.replace(MACHINE, python="CPython 3.13.1")},
    "the package numpy": {"machine": structs.replace(MACHINE, packages={"numpy": "2.1"})},
    "the country": {"batch": replace(BATCH, country="shire")},
    "the variable TZ": {"batch": replace(BATCH, env={"TZ": "UTC"})},
    "--rootdir": {"batch": replace(BATCH, rootdir="/project/t")},
    "--extensions": with_options(extensions=["extra"]),
    "--reforms": with_options(reforms=["a.b"]),
    "--only-variables": with_options(only_variables=[]),
    "--ignore-variables": with_options(ignore_variables=["tax"]),
    "--exact": {"setup": replace(SETUP, exact=not SETUP.exact)},
    "--order": {"setup": SETUP.changed(order="given")},
    "independent-plugins": {"setup": replace(SETUP, independent_plugins=["conftest.py"])},
    "fail-on-changed-shared": {"setup": SETUP.changed(fail_on_changed_shared=True)},
}


@pytest.mark.parametrize("name", CHANGES)
def test_each_input_is_named_when_it_differs(name):
    assert differences(**CHANGES[name]) == [name]


def test_the_budget_the_checkouts_place_and_a_bug_fix_of_python_are_no_inputs():
    assert not differences(
        replace(BATCH, folder="/elsewhere"),
        replace(SETUP, memory=2**30).changed(workers=7),
        structs.replace(MACHINE, python="CPython 3.12.9", cores=8),
    )
