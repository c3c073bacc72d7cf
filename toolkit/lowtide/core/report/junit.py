"""junit.xml, in the schema that Jenkins checks. Whatever makes the exit status red is red here."""

import posixpath
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from lowtide.core.config.errors import Exit
from lowtide.core.config.text import one_line, printable
from lowtide.core.report.answer import finding_line
from lowtide.core.report.failures import headline, next_step_line
from lowtide.core.report.summary import Summary
from lowtide.core.results.model import Case, Run

_TAGS = {"passed": None, "failed": "failure", "skipped": "skipped", "unaffected": "skipped"}
_COUNTED = {"tests": "testcase", "failures": "failure", "errors": "error"}


def to_junit(summary: Summary) -> str:
    seconds = sum(run.wall_seconds for run in summary.runs)
    root = Element("testsuites", name="lowtide", time=f"{seconds:.3f}")
    root.extend(map(_suite, summary.runs))
    texts = list(_faults_beyond_cases(summary))
    is_red = texts or any(next(root.iter(tag), None) is not None for tag in ("failure", "error"))
    if summary.status and not is_red:
        no_cases = summary.status == Exit.NO_CASES
        texts.append("No cases selected" if no_cases else f"lowtide exited {int(summary.status)}")
    if texts:
        suite = SubElement(root, "testsuite", name="lowtide", time="0.000")
        for text in texts:
            case = SubElement(suite, "testcase", classname="lowtide", name=one_line(text))
            SubElement(case, "error", message=one_line(text)).text = printable(text)
    for group in (root, *root):
        for name, tag in (_COUNTED | ({} if group is root else {"skipped": "skipped"})).items():
            group.set(name, str(sum(1 for _ in group.iter(tag))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _faults_beyond_cases(summary: Summary) -> Iterator[str]:
    yield from (problem.text for problem in summary.problems)
    for found in summary.answer.failing:
        yield finding_line(found).text if found.path else f"{found.rule}: {found.message}"


def _suite(run: Run) -> Element:
    suite = Element("testsuite", name=one_line(run.title), time=f"{run.wall_seconds:.3f}")
    properties = SubElement(suite, "properties")
    facts = {"peak_bytes": run.peak_bytes, "metric": run.header.metric, "copies": run.copies}
    for name, value in (facts | ({"part": one_line(run.part)} if run.part else {})).items():
        SubElement(properties, "property", name=name, value=str(value))
    suite.extend(_case(run, case) for case in run.cases.values())
    return suite


def _class_of(path: str) -> str:
    """Name a file as a class. Jenkins takes what follows the last dot for the class's own name."""
    return posixpath.splitext(path)[0].replace(".", "_").strip("/").replace("/", ".")


def _case(run: Run, case: Case) -> Element:
    # The index keeps repeated and missing names apart, and stays the same as lines are added.
    name = case.name if case.index is None else f"[{case.index}] {case.name}"
    path = printable(case.path)
    element = Element(
        "testcase",
        classname=_class_of(path),
        name=one_line(name or path),
        time=f"{case.seconds:.3f}",
    )
    # A case that was never reached has not erred. What stopped the run is the error.
    if tag := _TAGS.get(case.outcome, "error" if case.ended else "skipped"):
        text = printable(f"{case.place}\n{case.message}{next_step_line(run, case)}")
        SubElement(element, tag, type=case.outcome, message=headline(case)).text = text
    if case.output:
        SubElement(element, "system-out").text = printable(case.output)
    return element
