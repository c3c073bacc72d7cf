"""Publish to GitHub Actions: the step summary and annotations, within its limits."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from lowtide.core.config.quantities import MIB, counted
from lowtide.core.config.text import printable
from lowtide.core.plan.planner import PlannedCase
from lowtide.core.report.document import Block
from lowtide.core.report.failures import cases_that_changed_a_system, cause_lines, next_step_line
from lowtide.core.report.markdown import to_markdown
from lowtide.core.report.summary import Summary
from lowtide.core.report.terminal import emit, say
from lowtide.core.results.events import Finding
from lowtide.core.results.model import Case, Run

# GitHub drops a larger summary whole, and shows only this many annotations of a level per step.
_SUMMARY_BYTES = MIB
_ANNOTATIONS = 10
_MESSAGE_LENGTH = 4000


def append_summary(blocks: Iterable[Block]) -> None:
    if name := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(name, "ab") as file:
                file.write(to_markdown(blocks, _SUMMARY_BYTES - file.tell()).encode())
        except OSError as error:
            say(f"lowtide: cannot write the step summary {name}: {error.strerror}")


def annotate(summary: Summary) -> None:
    if summary.status:
        _issue(_errors(summary), "failure")
    _issue(_warnings(summary), "warning")


def annotate_unreadable(entries: Iterable[PlannedCase]) -> None:
    errors = (_command("error", x.error, file=x.path, line=str(x.line)) for x in entries)
    _issue(errors, "unreadable file")


def _issue(annotations: Iterable[str], noun: str) -> None:
    """Print annotations of one level, and count those that GitHub would not show."""
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    commands = list(annotations)
    if (rest := len(commands) - _ANNOTATIONS) > 0:
        text = f"The summary and results.json have {counted(rest, f'more {noun}')}."
        commands[_ANNOTATIONS:] = [_command("notice", text, title="lowtide")]
    emit("".join(commands))


def _warnings(summary: Summary) -> Iterator[str]:
    yield from (_command("warning", text, title="lowtide") for text in summary.warnings)
    for run in summary.runs:
        for case in cases_that_changed_a_system([run]):
            names = ", ".join(case.changed_shared)
            yield _at(run, case, "changed a shared system", names, "warning")
    yield from (_of_a_finding("warning", summary, found) for found in summary.answer.warned)


def _errors(summary: Summary) -> Iterator[str]:
    yield from (_of_a_finding("error", summary, found) for found in summary.answer.failing)
    for problem in summary.problems:
        yield _command("error", problem.text, title="lowtide")
    for case, runs in summary.failures:
        cause = case.cause and "\n".join(cause_lines(case.cause))
        yield _at(
            runs[0], case, case.outcome, (cause or case.message) + next_step_line(runs[0], case)
        )


def _of_a_finding(level: str, summary: Summary, found: Finding) -> str:
    place = {"file": _from_the_root(summary.folder, found.path), "line": str(found.line)}
    return _command(level, found.message, **(place if found.path else {}), title=found.rule)


def _at(run: Run, case: Case, what: str, message: str, level: str = "error") -> str:
    file = _from_the_root(run.header.batch.folder, case.path)
    title = f"{what}: {case.name or case.place}"[:200]
    return _command(level, message or what, file=file, line=str(case.line), title=title)


def _from_the_root(folder: str, name: str) -> str:
    """Return the path from the repository's root, which GitHub needs for an annotation."""
    path, workspace = Path(folder, name), os.environ.get("GITHUB_WORKSPACE")
    if workspace and path.is_relative_to(workspace) and path.exists():
        return str(path.relative_to(workspace))
    return name


def _command(level: str, message: str, **properties: str) -> str:
    if len(message) > _MESSAGE_LENGTH:
        message = message[:_MESSAGE_LENGTH] + " [cut]"
    listed = ",".join(
        f"{name}={_escape(value).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {listed}::{_escape(message)}\n"


def _escape(text: str) -> str:
    return printable(text).replace("%", "%25").replace("\n", "%0A").replace("##[", "##\\[")
