"""`lowtide lint`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from lowtide.config.errors import Exit
from lowtide.config.setup import Setup
from lowtide.engines.formats import case_keys
from lowtide.plan.batch import YAML_SUFFIXES, Batch, Layout, locate, walk
from lowtide.plan.findings import Finding
from lowtide.plan.keys import engine_of_country
from lowtide.plan.lint import Linter, files_with_cases
from lowtide.plan.planner import collector_off
from lowtide.results import events
from lowtide.run.command_runs import CommandRuns
from lowtide.steps.batches import choose_batches
from lowtide.steps.execution import execute
from lowtide.steps.findings import read_known_findings
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    known = read_known_findings(request)
    out = request.open_out_folder_for_check("lint")
    batches = choose_batches(request)
    files = {path: (batch, name) for batch in batches for path, name in _case_files(batch)}
    found, cases = _check_cases(files)
    found += _stray_files(request, batches, set(map(str, files)))
    off = request.chosen("lint-ignore", ())
    findings = [each for each in sorted(set(found), key=_place) if each.rule not in off]

    def work(command_runs: CommandRuns) -> None:
        with command_runs.journal(
            command_runs.header(batches[0], Setup("lint"), command="lint"), quiet=True
        ) as journal:
            journal.write(events.Lint(findings, len(files), cases))
            command_runs.finish(journal, None, 0.0)
        if known:
            command_runs.append(known)

    return execute(request, out, 1, work)


def _case_files(batch: Batch) -> Iterator[tuple[Path, str]]:
    targets, layout = locate(batch)
    for path in (path for target in targets for path in walk(target.path, layout)):
        if path.suffix in YAML_SUFFIXES:
            yield path, layout.name(path)


def _check_cases(files: dict[Path, tuple[Batch, str]]) -> tuple[list[Finding], int]:
    """The same case is no duplicate in a batch that has other variables or another country."""
    linters: dict[str, Linter] = {}
    found: list[Finding] = []
    with collector_off():
        for path, (batch, name) in files.items():
            if batch.name not in linters:
                engine = engine_of_country(batch.country)
                linters[batch.name] = Linter(engine, case_keys(engine))
            found += linters[batch.name].check(path, name)
    return found, sum(linter.cases for linter in linters.values())


def _stray_files(request: Request, batches: Sequence[Batch], known: set[str]) -> Iterator[Finding]:
    is_every_batch = not request.paths and not request.batch
    for batch in batches:
        targets, layout = locate(batch)
        for path in (p for t in targets for p in files_with_cases(t.path, known, everywhere=True)):
            if not layout.excludes(path):
                known.add(str(path))
                is_named_right = path.suffix in YAML_SUFFIXES
                why = (
                    "pytest does not enter its folder"
                    if is_named_right
                    else "its name must end in .yaml or .yml"
                )
                yield Finding(
                    "uncollected", layout.name(path), 1, f"the engine never runs this file: {why}"
                )
    folder = request.settings.folder
    for path in files_with_cases(folder, known, everywhere=False) if is_every_batch else ():
        yield Finding(
            "unbatched", Layout([str(folder)]).name(path), 1, "no batch includes this file"
        )


def _place(finding: Finding) -> tuple[str, int, str, str, str]:
    return finding.path, finding.line, finding.rule, finding.message, finding.case
