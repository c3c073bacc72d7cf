"""junit.xml. Whatever makes the exit status red is red here too."""

from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from lowtide.report.document import one_line, printable
from lowtide.report.findings import Findings
from lowtide.report.model import Case, Run

_TAGS = {"passed": None, "failed": "failure", "skipped": "skipped"}


def to_junit(findings: Findings) -> str:
    root = Element("testsuites", name="lowtide")
    for run in findings.runs:
        root.append(_suite(run))
    if texts := list(_faults_beyond_cases(findings)):
        suite = SubElement(root, "testsuite", name="lowtide")
        for text in texts:
            case = SubElement(suite, "testcase", classname="lowtide", name=one_line(text))
            SubElement(case, "error", message=one_line(text)).text = printable(text)
    counted_tags = {
        "tests": "testcase",
        "failures": "failure",
        "errors": "error",
        "skipped": "skipped",
    }
    for group in (root, *root):
        for name, tag in counted_tags.items():
            group.set(name, str(sum(1 for _ in group.iter(tag))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _faults_beyond_cases(findings: Findings) -> Iterator[str]:
    yield from (problem.text for problem in findings.problems)
    for each in findings.disagreements:
        yield f"{each.case.id} has different outcomes at different cache sizes"
    for run in findings.runs:
        for check in run.failed_checks:
            yield f"{run.title}: {check['name']}: {check['detail']}"


def _suite(run: Run) -> Element:
    suite = Element("testsuite", name=one_line(run.title), time=f"{run.wall_seconds:.3f}")
    properties = SubElement(suite, "properties")
    facts = {"peak_bytes": run.peak_bytes, "metric": run.header["metric"], "copies": run.copies}
    for name, value in facts.items():
        SubElement(properties, "property", name=name, value=str(value))
    suite.extend(map(_case, run.cases.values()))
    return suite


def _case(case: Case) -> Element:
    # The index keeps repeated and missing names apart.
    name = case.name if case.index is None else f"[{case.index}] {case.name}"
    path = printable(case.path)
    element = Element("testcase", classname=path, name=one_line(name or path), file=path)
    element.attrib |= {"line": str(case.line), "time": f"{case.seconds:.3f}"}
    if tag := _TAGS.get(case.outcome, "error"):
        headline = one_line(case.message or case.outcome)
        SubElement(element, tag, type=case.outcome, message=headline).text = printable(case.message)
    if case.output:
        SubElement(element, "system-out").text = printable(case.output)
    return element
