"""`lowtide untested`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.config.errors import Exit, InputError
from lowtide.config.setup import Setup
from lowtide.plan.batch import Batch
from lowtide.results import events
from lowtide.results.folder import record_name
from lowtide.results.reader import read_run
from lowtide.run.command_runs import CommandRuns
from lowtide.selection.record import Record, UnusableError
from lowtide.selection.storage import whole_records
from lowtide.selection.untested import find_untested
from lowtide.steps import previous
from lowtide.steps.batches import make_specs
from lowtide.steps.execution import execute
from lowtide.steps.findings import read_known_findings
from lowtide.steps.request import Request


def main(request: Request) -> Exit:
    known = read_known_findings(request)
    if request.records:
        return _from_records(request, request.records, known)
    out = request.open_out_folder_for_check("untested")
    setup = replace(request.budgeted(), mode="untested").with_run(fail_on_changed_shared=False)
    specs = [previous.recording(spec, request) for spec in make_specs(request, setup)]
    earlier = {file: _stamp(file) for file in out.path.glob("records/*.npz")}

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        statuses = {read_run(journal).status for journal in command_runs.journals}
        if command_runs.interrupts.received or not statuses & {Exit.OK, Exit.FAILED}:
            return
        # Without every case, formulas would be listed that are tested.
        if Exit.INCOMPLETE in statuses or Exit.USAGE in statuses:
            return
        files = [x for x in out.path.glob("records/*.npz") if _stamp(x) != earlier.get(x)]
        if len(files) < len(specs):
            text = "the run made no record, so lowtide cannot tell what is untested"
            command_runs.append(events.Problem(Exit.INCOMPLETE, text))
            return
        found = find_untested(list(map(_read, files)), lambda path: True)
        for event in filter(None, [found, known]):
            command_runs.append(event)

    return execute(request, out, len(specs), work)


def _from_records(request: Request, folder: Path, known: events.KnownFindings | None) -> Exit:
    request.refuse(
        "with --from, which runs nothing",
        *("extensions", "reforms", "only_variables", "ignore_variables", "name_filter", "keyword"),
    )
    files = [_record_in(folder, name) for name in request.batch or ()]
    if not (files := files or sorted(folder.glob("records/*.npz"))):
        raise InputError(f"{folder} holds no record: make one with `lowtide run --record`")
    records = whole_records({file: _read(file) for file in files})
    found = find_untested(records, _under(request.paths, request.settings.folder))
    if not found.cases:
        raise InputError(
            f"the record in {folder} has no case in {', '.join(request.paths) or 'it'}"
        )
    out = request.open_out_folder_for_check("untested")

    def work(command_runs: CommandRuns) -> None:
        batch = Batch(str(folder), (), "", str(request.settings.folder))
        header = command_runs.header(batch, Setup("untested"), command="untested")
        with command_runs.journal(header, quiet=True) as journal:
            for event in filter(None, [found, known]):
                journal.write(event)
            command_runs.finish(journal, None, 0.0)

    return execute(request, out, 1, work)


def _record_in(folder: Path, batch: str) -> Path:
    whole, part = (folder / record_name(batch, is_part=each) for each in (False, True))
    return part if part.exists() and not whole.exists() else whole


def _under(paths: Sequence[str], project: Path) -> Callable[[str], bool]:
    """A record names a test file from the project's folder, or from where the run was started."""
    tops = {os.path.relpath(path, base) for path in paths for base in (".", project)}
    starts = tuple(f"{top}/" for top in tops)
    return lambda file: not tops or "." in tops or f"{file}/".startswith(starts)


def _read(file: Path) -> Record:
    try:
        record = Record.from_bytes(file.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except UnusableError as error:
        raise InputError(f"the record {file} {error}") from None
    if record.head.definitions is None:
        raise InputError(
            f"the record {file} does not say what each formula gave, because an earlier lowtide "
            "made it or some of it: make a new one with `lowtide run --record`"
        )
    return record


def _stamp(file: Path) -> int | None:
    return file.stat().st_mtime_ns if file.exists() else None
