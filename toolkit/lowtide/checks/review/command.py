"""The options of `lowtide review`, and its steps."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from lowtide.checks.review import report
from lowtide.checks.review.comparison import compare_cases
from lowtide.checks.review.events import PROBE, Reviewed
from lowtide.checks.review.loaded_side import LoadedSide
from lowtide.checks.review.model import ModelComparison
from lowtide.checks.review.mutants import Mutants
from lowtide.checks.review.mutation import Mutation
from lowtide.checks.review.sides import Sides
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.limits import read_gate
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.command.revision import Revision
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import counted, parse_seconds
from lowtide.core.config.text import some_of
from lowtide.core.plan.planner import collector_off
from lowtide.core.results import events, folder
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.side import CannotRunError
from lowtide.core.run.spec import RunSpec
from lowtide.selection import dependencies
from lowtide.selection.exercised import Exercised
from lowtide.selection.messages import DESCRIBES_THE_MODEL
from lowtide.selection.record import Record
from lowtide.selection.specs import find_record, recording, selecting

_FILES = ("pyproject.toml", "setup.py", "setup.cfg", "requirements*.txt")
# A name and a version, as the whole of a line or of a quoted string.
_REQUIREMENT = re.compile(
    r"""(?:^|["'])\s*([A-Za-z][\w.-]*)\s*(?:\[[^]\n]*\])?\s*((?:[<>]=?|[=~!]=)\s*\d[^"'\n#]*)""",
    re.MULTILINE,
)

_LEAST_MUTATION_SECONDS, _MOST_MUTATION_SECONDS = 60, 600


@dataclass(frozen=True)
class _Options:
    against: str | None = None
    affected_since: Path | None = None
    all_must_pass: bool = False
    mutate: Sequence[str] = ()


def _add_arguments(parser: Parser) -> None:
    options.add_sharded_run(parser)
    options.add_gate(parser)
    parser.group = Group.OWN
    text = (
        "the git revision to compare with (default: the nearest merge base with a default branch)"
    )
    parser.add("--against", text, metavar="REV")
    text = "skip cases by the record in this folder (default: the last review's or run's)"
    parser.value("--affected-since", "DIR", Path, text)
    parser.switch("--all-must-pass", "fail for any failing case, and not only for a new failure")
    text = "how long to try wrong versions of the change, or 0 (default: as long as the rest took)"
    parser.value("--mutation-time", "SECONDS", _parse_mutation_time, text)
    text = "try wrong versions of these files or folders of the model too, changed or not"
    parser.add("--mutate", text, metavar="PATH", nargs="+")


def _parse_mutation_time(value: object) -> float:
    return 0.0 if value in (0, "0") else parse_seconds(value)


def _main(request: Request) -> Exit:
    asked, out = request.options(_Options), request.open_out_folder()
    seconds = request.chosen("mutation-time")
    if seconds == 0:
        request.refuse("when the time for mutation is 0", "mutate")
    for path in (each for each in asked.mutate if not os.path.exists(each)):
        raise InputError(f"--mutate {path}: there is no such file or folder")
    probe_options = {DESCRIBES_THE_MODEL: True, "mutates": seconds != 0}
    specs = make_specs(request, request.budgeted().with_probe(PROBE, **probe_options))
    specs = [_with_a_record(spec, request, asked) for spec in specs]
    revision = Revision(asked.against, [spec.plan for spec in specs], request.resources)

    def work(command_runs: CommandRuns) -> None:
        for spec in specs:
            if command_runs.interrupts.received:
                return
            with ExitStack() as resources:
                sides = Sides(request, command_runs, spec, revision, resources)
                try:
                    command_runs.append(_review(command_runs, sides, asked, seconds))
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


def _review(
    command_runs: CommandRuns, sides: Sides, asked: _Options, seconds: float | None
) -> Reviewed:
    started = time.monotonic()
    sides.run_today()
    sides.run_the_old_side()
    review, groups, mutation = _compare_models(sides, asked.mutate if seconds != 0 else None)
    sides.run_what_is_missing()
    compare_cases(sides, groups, review)
    review.why_every_case, review.all_must_pass = sides.selection.everything, asked.all_must_pass
    if note := note_on_requirements(sides.revision, Path(sides.new.spec.plan.batch.folder)):
        review.notes.append(note)
    if not asked.all_must_pass and (names := sides.values_changed_before()):
        command_runs.append(events.ChangedBefore(names))
        values = f"{counted(len(names), 'shared value')} ({some_of(names, 1)})"
        review.notes.append(f"Cases change {values} on both sides, which fails `lowtide run`.")
    if mutation:
        sides.old.pool.empty()
        usual = min(
            max(time.monotonic() - started, _LEAST_MUTATION_SECONDS), _MOST_MUTATION_SECONDS
        )
        review.mutants = mutation.run(seconds or usual)
    return review


def _compare_models(
    sides: Sides, to_mutate: Sequence[str] | None
) -> tuple[Reviewed, dict[str, str], Mutation | None]:
    """Compare the models, and make the mutants unless `to_mutate` is None."""
    revision, mutation = sides.revision, None
    with collector_off():
        old, new = (LoadedSide(x.scratch, x.spec.plan.layout) for x in (sides.old, sides.new))
        if error := old.snapshot.error:
            raise CannotRunError(f"{revision.name} could not be fingerprinted: {error}")
        ignored = {str(revision.top / name) for name in revision.ignored_files}
        model, record = ModelComparison(old, new, ignored), Record.from_bytes(sides.record)
        unchecked = list(model.unchecked(exercised := Exercised(record, lambda path: True)))
        if to_mutate is not None:
            maker = Mutants(old, new, [name for path in to_mutate for name in new.files_at(path)])
            mutants = [*maker.of_code(), *maker.of_values(model.edited_values)]
            mutation = Mutation(sides, new, record, exercised, mutants)
    review = Reviewed(revision.name, revision.commit, model.changes, revision.branch)
    review.unchecked = unchecked
    review.changed_values, review.changed_formulas = (
        len(model.edited_values),
        len(model.edited_formulas),
    )
    used = (name.removeprefix(dependencies.LOADING) for name in record.head.digests)
    files = {new.files.file_behind(name) for name in used if name.startswith(dependencies.FILE)}
    read = (os.path.relpath(x, revision.top) for x in files if x and os.path.realpath(x) in ignored)
    if names := sorted({*revision.ignored_in_the_packages, *read}):
        review.notes.append(
            f"Both sides ran with today's {some_of(names)}, which git ignores. "
            "This review does not show what a change to such a file does."
        )
    return review, model.groups, mutation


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


COMMAND = Command(
    "tests --against origin/main",
    _add_arguments,
    _main,
    report.answer,
    {"mutation-time": _parse_mutation_time},
)
