"""The options of `lowtide review`, and its steps."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lowtide.checks.review import report
from lowtide.checks.review.comparison import compare_cases
from lowtide.checks.review.events import PROBE, Reviewed
from lowtide.checks.review.loaded_side import LoadedSide
from lowtide.checks.review.model import ModelComparison
from lowtide.checks.review.sides import Sides
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.limits import read_gate
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.command.revision import Revision
from lowtide.core.config.errors import Exit
from lowtide.core.config.text import some_of
from lowtide.core.plan.planner import collector_off
from lowtide.core.results import events, folder
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.side import CannotRunError
from lowtide.core.run.spec import RunSpec
from lowtide.selection.exercised import Exercised
from lowtide.selection.record import Record
from lowtide.selection.specs import find_record, recording, selecting

_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
# A name and a version, as the whole of a line or of a quoted string.
_REQUIREMENT = re.compile(
    r"""(?:^|["'])\s*([A-Za-z][\w.-]*)\s*(?:\[[^]\n]*\])?\s*((?:[<>]=?|[=~!]=)\s*\d[^"'\n#]*)""",
    re.MULTILINE,
)


@dataclass(frozen=True)
class _Options:
    against: str | None = None
    affected_since: Path | None = None
    all_must_pass: bool = False


def _add_arguments(parser: Parser) -> None:
    options.add_sharded_run(parser)
    options.add_gate(parser)
    parser.group = Group.OWN
    text = "the git revision to compare with (default: the merge base with the default branch)"
    parser.add("--against", text, metavar="REV")
    text = "skip cases by the record in this folder (default: the last review's or run's)"
    parser.value("--affected-since", "DIR", Path, text)
    parser.switch("--all-must-pass", "fail for any failing case, and not only for a new failure")


def _main(request: Request) -> Exit:
    asked, out = request.options(_Options), request.open_out_folder()
    specs = make_specs(request, request.budgeted().with_probe(PROBE))
    specs = [_with_a_record(spec, request, asked) for spec in specs]
    revision = Revision(asked.against, [spec.plan for spec in specs], request.resources)

    def work(command_runs: CommandRuns) -> None:
        for spec in specs:
            if command_runs.interrupts.received:
                return
            with ExitStack() as resources:
                sides = Sides(request, command_runs, spec, revision, resources)
                try:
                    command_runs.append(_review(sides, revision, asked))
                except CannotRunError as error:
                    if error.args and not command_runs.interrupts.received:
                        text = f"nothing was compared, because {error}"
                        command_runs.append(events.Problem(Exit.INCOMPLETE, text))

    return execute(request, out, len(specs), work, read_gate(request, specs))


def _with_a_record(spec: RunSpec, request: Request, asked: _Options) -> RunSpec:
    if asked.affected_since:
        return selecting(spec, request, asked.affected_since)
    # Every shard must select with the same record, and only the option makes sure of that.
    folders = [] if spec.shard.count > 1 else [request.out_folder, Path(folder.DEFAULT)]
    records = (find_record(each, spec.plan.batch.name, is_audit=False) for each in folders)
    return recording(spec, request, next((each for each in records if each.content), None))


def _review(sides: Sides, revision: Revision, asked: _Options) -> Reviewed:
    sides.run_today()
    sides.run_the_old_side()
    review, groups = _compare_models(sides, revision)
    sides.run_what_is_missing()
    compare_cases(sides, groups, review)
    review.why_every_case = sides.selection.everything
    review.all_must_pass = asked.all_must_pass
    if note := note_on_requirements(revision, Path(sides.new.spec.plan.batch.folder)):
        review.notes.append(note)
    if ignored := revision.ignored_files:
        review.notes.append(
            f"Both sides ran with today's {some_of(ignored)}, which git ignores. "
            "This review does not show what a change to such a file does."
        )
    return review


def _compare_models(sides: Sides, revision: Revision) -> tuple[Reviewed, dict[str, str]]:
    with collector_off():
        old, new = (LoadedSide(x.scratch, x.spec.plan.layout) for x in (sides.old, sides.new))
        if error := old.snapshot.error:
            raise CannotRunError(f"{revision.name} could not be fingerprinted: {error}")
        ignored = {str(revision.top / name) for name in revision.ignored_files}
        model = ModelComparison(old, new, ignored)
        exercised = Exercised(Record.from_bytes(sides.record), lambda path: True)
        unchecked = list(model.unchecked(exercised))
    review = Reviewed(revision.name, revision.commit, model.changes, unchecked=unchecked)
    return review, model.groups


def note_on_requirements(revision: Revision, project: Path) -> str | None:
    old, new = (_requirements(folder) for folder in (revision.there(project), project))
    changed = sorted({name for name, _ in old ^ new})
    if not changed:
        return None
    return (
        f"The requirements for {some_of(changed)} have changed, but both sides ran with the "
        "packages that are installed now. This review does not show what their versions change."
    )


def _requirements(folder: Path) -> set[tuple[str, str]]:
    texts = (file.read_text("utf-8-sig", "replace") for x in _FILES for file in folder.glob(x))
    found = (pair for text in texts for pair in _REQUIREMENT.findall(text))
    return {(name.lower().replace("_", "-"), "".join(spec.split())) for name, spec in found}


COMMAND = Command("tests --against origin/main", _add_arguments, _main, report.answer)
