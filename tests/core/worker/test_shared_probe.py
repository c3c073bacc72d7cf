"""A case that edits a shared system is named, and fails the run."""

import pytest

from support import case, fault, reformed


@pytest.mark.engine
def test_each_kind_of_edit_to_a_shared_system_is_named_and_no_other(project):
    project.write("a.yaml", [*(fault("edits", kind) for kind in range(9)), reformed(20)])
    result = project.call("run a.yaml --workers 1").exited(1)
    assert [each.get("changed_shared") for each in result.run["cases"]] == [
        *[None] * 2,
        *[["tax.rate"]] * 3,
        *([name] for name in ("tax.sources", "tax.new", "salary", "tax")),
        None,
    ]
    lines = [line.strip() for line in result.text.splitlines()]
    start = lines.index('system.parameters.tax.rate.update(period="year:2000:50", value=rate)')
    assert "faults.py:184 changed the shared tax.rate" in lines[start - 1]
    assert lines[start + 1 : start + 4] == [
        "Before: 2000-01-01: 0.1",
        "After:  2000-01-01: 0.5",
        "In a.yaml:13 edits, and in 2 other cases",
    ]


def test_such_an_edit_fails_even_with_its_victim_in_another_shard_unless_that_is_off(project):
    project.write("a.yaml", [fault("edits", 2), case()])
    assert "changed the shared tax.rate" in project.call("run a.yaml --shard 1/2").exited(1).text
    project.call("run a.yaml --shard 2/2").exited(0)
    project.settings("fail-on-changed-shared = false")
    assert "Warning: a.yaml:1 edits" in project.call("run a.yaml --shard 1/2").exited(0).text
