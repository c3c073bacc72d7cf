"""From the failures of a command's runs to edits that a rerun has confirmed."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from lowtide.checks.update.case_file import CaseFile, EditedError
from lowtide.checks.update.events import Remark, Updated, WrongValue, WrongValues
from lowtide.core.plan.batch import CaseId, Layout
from lowtide.core.plan.casefile import UnreadableError
from lowtide.core.plan.files import content_digest
from lowtide.core.report.failures import headline
from lowtide.core.results.model import Case, Run
from lowtide.core.run.side import Side
from lowtide.core.run.spec import RunSpec
from lowtide.core.run.trials import Trial, case_from

PROBE = "lowtide.checks.update.probe"
_PROTECTED = "its file matches the setting update-protect"
_EDITED = "the file was edited while its cases ran. Run the command again"


class Proposal:
    """The edits to make. Only `write` touches a file, so a kill or a failed rerun changes none."""

    def __init__(self, runs: Sequence[tuple[RunSpec, Run]], protected: Layout) -> None:
        """Work out the edits. The files that `protected` excludes get none."""
        self._runs = runs
        self._files: dict[Path, CaseFile] = {}
        # Such as a file that the engine could not collect.
        self._left = [
            Remark(case.path, case.line, _cannot_run(case))
            for spec, run in runs
            for case in run.cases.values()
            if case.is_failure and (case.index is None or case.path not in spec.plan.files)
        ]
        self._is_written = False
        self._doubts = [
            Remark(case.path, case.line, text)
            for _, run in runs
            for event in run.all(WrongValues)
            for case in [run.cases[event.case]]
            for text in event.doubts
        ]
        wrong: dict[Path, dict[int, list[WrongValue]]] = {}
        planned: dict[Path, tuple[str, str]] = {}
        for (path, index), seen in self._failing_cases().items():
            spec, case, values = next(each for each in seen if each[1].is_bad)
            names = [each.plan.files[there.path] for each, there, _ in seen]
            if any(map(protected.excludes, [path, *names])):
                self._left.append(Remark(case.path, case.line, _PROTECTED))
            elif why := _why_left(case, values, [each[2] for each in seen]):
                self._left.append(Remark(case.path, case.line, why))
            else:
                wrong.setdefault(path, {})[index] = values
                planned[path] = case.path, spec.plan.contents[case.path]
        for path, cases in wrong.items():
            self._read(path, *planned[path], cases)

    def confirm(self, side: Side) -> None:
        """Rerun each edited case with its new values, and drop the edits that do not hold."""
        files = {name: self._files[path] for name, path in self._files_of(side.spec)}
        copies = {name: Path(tempfile.mkdtemp(dir=side.scratch), Path(name).name) for name in files}
        for name, file in files.items():
            copies[name].write_text(file.new_text(), "utf-8", newline="")
        edited = {
            case_from(copies[entry.path], entry.index, entry): entry
            for entry in side.spec.shard.entries
            if entry.path in files and entry.index in files[entry.path].edits
        }
        (rerun,) = (
            side.run([Trial([*edited], PROBE)], "confirming the new values") if edited else [[]]
        )
        by_id = {each.case.id: each for each in rerun}
        for case, entry in edited.items():
            file, index, tried = files[entry.path], entry.index or 0, by_id[case.id]
            left = [value.keys for value, _ in file.left.get(index, ())]
            still_wrong = [x.keys for each in tried.all(WrongValues) for x in each.values]
            if (tried.end.outcome, still_wrong) != ("failed" if left else "passed", left):
                file.edits.pop(index, None)
                why = "it did not pass when it was rerun with the new values"
                self._left.append(Remark(entry.path, entry.line, why))

    def write(self) -> None:
        self._is_written = True
        for file in self._edited_files():
            try:
                file.write()
            except (EditedError, OSError) as error:
                why = (
                    f"cannot write it: {error.strerror}" if isinstance(error, OSError) else _EDITED
                )
                self._left.append(Remark(file.name, 1, why))
                file.edits.clear()

    def fixed(self, spec: RunSpec, run: Run) -> list[str]:
        """Return the cases that pass as their files now stand."""
        ids = (
            str(CaseId(name, index))
            for name, path in self._files_of(spec)
            for index in self._files[path].edits.keys() - self._files[path].left.keys()
        )
        return sorted(filter(run.cases.__contains__, ids)) if self._is_written else []

    def event(self) -> Updated:
        files = self._edited_files()
        edits = [(file, edit) for file in files for each in file.edits.values() for edit in each]
        left = [x for file in self._files.values() for each in file.left.values() for _, x in each]
        remarks = (Remark(file.name, x.line, x.remark) for file, x in edits if x.remark)
        return Updated(
            "".join(file.diff() for file in files),
            len(edits),
            len(files),
            self._is_written,
            sorted({*self._doubts, *remarks, *(x for file in files for x in file.remarks())}),
            sorted({*self._left, *left}),
        )

    def _edited_files(self) -> list[CaseFile]:
        return sorted((x for x in self._files.values() if x.edits), key=lambda file: file.name)

    def _files_of(self, spec: RunSpec) -> Iterator[tuple[str, Path]]:
        real = ((name, path.resolve()) for name, path in spec.plan.files.items())
        return (pair for pair in real if pair[1] in self._files)

    def _failing_cases(
        self,
    ) -> dict[tuple[Path, int], list[tuple[RunSpec, Case, list[WrongValue]]]]:
        """Return each failing case with its result in every batch that has its file."""
        found: dict[tuple[Path, int], list[tuple[RunSpec, Case, list[WrongValue]]]] = {}
        for spec, run in self._runs:
            wrong = _wrong_values(run)
            real = {name: path.resolve() for name, path in spec.plan.files.items()}
            for case in run.cases.values():
                if case.index is not None and case.path in real and case.outcome != "skipped":
                    key = real[case.path], case.index
                    found.setdefault(key, []).append((spec, case, wrong.get(case.id, [])))
        return {key: seen for key, seen in found.items() if any(x[1].is_failure for x in seen)}

    def _read(self, path: Path, name: str, digest: str, wrong: dict[int, list[WrongValue]]) -> None:
        try:
            file = CaseFile(path, name, wrong)
        except (OSError, UnreadableError, IndexError, ValueError):
            if content_digest(path) == digest:
                raise
            file = None
        # After reading, so that an edit at any moment shows here or when the file is written.
        if file and content_digest(path) == digest:
            self._files[path] = file
        else:
            self._left.append(Remark(name, 1, _EDITED))


def _wrong_values(run: Run) -> dict[str, list[WrongValue]]:
    return {event.case: event.values for event in run.all(WrongValues)}


def _cannot_run(case: Case) -> str:
    place = f" at {case.cause.place}" if case.cause and case.cause.place else ""
    what = "it raises an error" if case.outcome == "failed" else f"its outcome is {case.outcome}"
    return f"{what}{place}: {headline(case)}"


def _why_left(case: Case, values: list[WrongValue], in_each_run: list[list[WrongValue]]) -> str:
    if case.outcome != "failed" or not values:
        return _cannot_run(case)
    if case.ran_after or case.blame:
        return "it passes when it is run alone"
    if any(other != values for other in in_each_run):
        return "it needs other values in another batch"
    return ""
