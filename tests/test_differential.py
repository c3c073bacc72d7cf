"""A few of the random suites. The nox session `differential` runs many more."""

import pytest

from differential.trial import Verdict, differences, try_stateful_suite, try_suite
from support import IS_POLICYENGINE


@pytest.mark.engine
@pytest.mark.parametrize("seed", range(2 if IS_POLICYENGINE else 5))
def test_a_random_suite_ends_as_under_the_engine(tmp_path, seed):
    summary, found = try_suite(tmp_path, seed)
    assert found == [], summary


@pytest.mark.engine
@pytest.mark.parametrize("seed", range(3 if IS_POLICYENGINE else 6))
def test_random_memos_flags_and_tables_leave_each_case_the_engines_verdict(tmp_path, seed):
    summary, found = try_stateful_suite(tmp_path, seed)
    assert found == [], summary


@pytest.mark.parametrize(
    ("ours", "words"),
    [
        (Verdict(False, {"a": "passed"}, {"a"}, ""), "the engine is green"),
        (Verdict(True, {"a": "skipped"}, {"a"}, ""), "a is passed under the engine"),
        (Verdict(True, {"a": "passed", "b": "passed"}, {"a", "b"}, ""), "only lowtide has b"),
    ],
)
def test_the_comparison_sees_each_kind_of_difference(ours, words):
    (found,) = differences(Verdict(True, {"a": "passed"}, {"a"}, ""), ours)
    assert words in found
