"""Say in a line or two what went wrong, and where in the project's own files."""

import linecache
import os
import traceback
from pathlib import Path

import pytest
import yaml

from lowtide.core.config.secrets import scrub
from lowtide.core.config.text import shortened
from lowtide.core.plan.batch import Layout
from lowtide.core.plan.files import is_the_projects
from lowtide.core.protocol.messages import Job
from lowtide.core.results.events import Cause

_LIMIT = 2000


def unwrapped(error: BaseException) -> BaseException:
    """Return the real cause, which the engines and pytest wrap in another error."""
    while error.__context__ and (
        isinstance(error, pytest.Collector.CollectError)
        # After a TypeError, as for a key that OpenFisca lacks, pytest tries again with no name.
        or (isinstance(error, TypeError) and str(error).startswith("Item.__init__() missing"))
        or "Traceback (most recent call last)" in "".join(traceback.format_exception_only(error))
    ):
        error = error.__context__
    if isinstance(error, SyntaxError) and error.filename in (None, "<unknown>"):
        error.filename = _file_being_parsed(error) or error.filename
    return error


def _file_being_parsed(error: SyntaxError) -> str | None:
    """Find the file whose text an engine parsed without giving the parser its name."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    values = (value for frame in reversed(frames) for value in frame.f_locals.values())
    paths = (os.fspath(value) for value in values if isinstance(value, str | Path))
    return next((path for path in paths if path.endswith(".py") and os.path.isfile(path)), None)


def cause_of(raised: BaseException, job: Job) -> Cause:
    error = unwrapped(raised)
    if isinstance(error, yaml.MarkedYAMLError) and (
        mark := error.problem_mark or error.context_mark
    ):
        return _at(error.problem or "not valid YAML", mark.name, mark.line + 1, job)
    text = _text_of(error)
    steps = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    # A conftest's hook wrapper is on the way out of every failure, and the cause of few.
    steps = [step for step in steps if not step[0].endswith("conftest.py") or step is steps[-1]]
    for file, line in reversed(steps):
        if is_the_projects(file, job.packages):
            return _at(text, file, line, job)
    return Cause(text.removeprefix("AssertionError: "))


def describe_warning(
    message: object, category: type, filename: str, line: int, layout: Layout
) -> str:
    text = f"{layout.name(Path(filename))}:{line}: {category.__name__}: {message}"
    return scrub(text)[:_LIMIT] if len(text) > _LIMIT else text


def with_traceback(error: BaseException) -> str:
    """Describe an error and then its traceback, since a summary has room only for the start."""
    return f"{_text_of(error)}\n{''.join(traceback.format_exception(error, limit=-8))}"


def _text_of(error: BaseException) -> str:
    text = "".join(traceback.format_exception_only(error)).strip()
    # The module of an error's class tells an analyst nothing.
    return shortened(scrub(text.removeprefix(f"{type(error).__module__}.")), _LIMIT)


def _at(text: str, file: str, line: int, job: Job) -> Cause:
    return Cause(
        text, f"{job.layout.name(Path(file))}:{line}", linecache.getline(file, line).strip()
    )
