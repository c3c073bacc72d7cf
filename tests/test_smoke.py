"""The main commands work on this release of the engine. Every release gets this on each change."""

import pytest

from marsh_files import add_variable, marsh, marsh_case, replace_in

pytestmark = pytest.mark.engine


def test_record_edit_select_explain_update_and_check(tmp_path):
    project = marsh(tmp_path)
    add_variable(project, "top", "return person('pay', period) * 0 + np.max(person('pay', period))")
    project.write("t/tax.yaml", [marsh_case("tax", {"pay": 1000}, tax=100)])
    project.write("t/top.yaml", [marsh_case("top", {"pay": pay}, top=pay) for pay in (1, 9)])
    assert project.call("run t --record --workers 2 --out old").outcomes == ["passed"] * 3
    findings = project.call("untested --from old").data["findings"]
    assert ("never-run", "net") in [(each["rule"], each["name"]) for each in findings]

    replace_in(project, "marsh/parameters/tax/rate.yaml", "0.1", "0.2")
    result = project.call("run t --affected-since old").exited(1)
    assert result.outcomes == ["failed", "unaffected", "unaffected"]
    assert "expected 100, got 200" in result.text
    assert "parameter tax.rate at 2020-01-01 = 0.2" in project.call("explain t/tax.yaml:1").text
    # Some releases write a period as a subclass of `str`, which must still reach the journal.
    add_variable(project, "late", "return person('tax', period.last_month) + person('pay', period)")
    project.write("u/late.yaml", [marsh_case("late", {"pay": 1}, late=1)])
    assert "tax@2019-12 = 0" in project.call("explain u/late.yaml:1 --open late").exited(0).text
    assert "+    tax: 200" in project.call("update t/tax.yaml").exited(1).text
    assert "depends-on-others: top" in project.call("vectors t/top.yaml").exited(1).text
