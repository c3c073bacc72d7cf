"""A failure is reported by its cause, also in junit.xml."""

import shutil
from xml.etree import ElementTree

import pytest

from support import (
    COUNTRIES,
    case,
    failing,
    fault,
    slow_on_policyengine,
)


def test_junit_has_only_what_jenkins_allows(project):
    project.write("a.yaml", [case(), failing()])
    out = project.call("run a.yaml --min-headroom 99GiB").exited(1).out
    counts = {"name", "time", "tests", "failures", "errors"}
    allowed = {"testsuites": counts, "testsuite": counts | {"skipped"}}
    root = ElementTree.parse(out / "junit.xml").getroot()
    assert [set(each.attrib) for each in (root, *root)] == [
        allowed[each.tag] for each in (root, *root)
    ]
    assert {name for each in root.iter("testcase") for name in each.attrib} == {
        "name",
        "classname",
        "time",
    }


@slow_on_policyengine
@pytest.mark.engine
def test_a_failure_leads_with_its_cause_and_the_countrys_own_line(project):
    shutil.copytree(COUNTRIES / "tideland", project.root / "tideland")
    source = (
        (project.root / "tideland/__init__.py").read_text().replace(".tax.rate\n", ".tax.rat\n", 1)
    )
    project.write("tideland/__init__.py", source)
    line = next(n for n, text in enumerate(source.splitlines(), 1) if text.endswith(".rat"))
    project.write("pytest.ini", "[pytest]\naddopts = --showlocals\n")
    project.settings('[tool.lowtide.batches.b]\npaths = ["t"]\nexclude = ["nothing"]')
    project.write("t/a.yaml", [case(f"number {n}") for n in range(4)])
    project.write("t/b.yaml", "- name: twice\n  output:\n    tax: 1\n    tax: 2\n")
    result = project.call("run --workers 2", PYTHONPATH=str(project.root)).exited(1)
    assert result.text.count(f"at tideland/__init__.py:{line}: return person(") == 1
    assert not any(word in result.text for word in ("pluggy", "_pytest/runner", "Builds", "copies"))
    assert len(result.run["cases"][0]["message"].splitlines()) > 10
    assert "exclude has 'nothing', which matches nothing" in result.text
    *_, first, second, _, _, _ = result.text.splitlines()
    assert first.startswith("FAILED t/a.yaml:1 number 0, and 3 more: ParameterNotFoundError")
    assert second.startswith("ERROR t/b.yaml:1 twice: Found duplicate key")
    _, _, heading, first, *_ = (result.out / "summary.md").read_text().split("\n\n")
    assert (heading, first[:20]) == ("### Failures: 5", "**FAILED t/a.yaml:1 ")


def test_a_leak_is_reported_with_its_cases_name(project):
    project.write("a.yaml", [fault("leaks_simulation") | {"name": "a widow"}])
    assert "made by a.yaml:1 a widow" in project.call("leaks a.yaml --no-audit --leak-cases 9").text
