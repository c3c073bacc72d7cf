"""Choose the cases that a change can affect, and make the record for the next such choice."""

import itertools
import os
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from lowtide.core.config.origin import PACKAGE
from lowtide.core.config.text import some_of
from lowtide.core.plan import casefile
from lowtide.core.plan.batch import YAML_SUFFIXES
from lowtide.core.plan.case_search import holds_cases
from lowtide.core.plan.files import (
    content_digest,
    digest_of_bytes,
    files_under,
    installed_package,
    is_ignored,
    written_at,
)
from lowtide.core.plan.planner import PlannedCase, collector_off
from lowtide.core.plan.pytest_settings import PYTEST_SETTINGS
from lowtide.core.plan.sources import Sources, package_homes
from lowtide.core.protocol import messages
from lowtide.core.protocol.messages import Ready
from lowtide.core.results import events
from lowtide.core.results.folder import OutFolder
from lowtide.core.results.journal import read_spool
from lowtide.core.results.model import Case, Run
from lowtide.core.results.reader import read_run
from lowtide.core.results.verdict_inputs import for_selection
from lowtide.core.run.spec import PreviousRecord, RunSpec, environment_for
from lowtide.selection import dependencies as d
from lowtide.selection.changes import Changes, among
from lowtide.selection.files import ProjectFiles
from lowtide.selection.messages import (
    DEPENDENCIES,
    INVENTORY,
    SNAPSHOT,
    Definitions,
    Inventory,
    Snapshot,
)
from lowtide.selection.parameters import ChangedParameters
from lowtide.selection.record import (
    VERSION,
    Builder,
    Head,
    Record,
    RecordedCase,
    UnusableError,
    store,
)

_MOST_NAMED = 3
# pytest and Python read these for themselves, but they are settings that can decide a verdict.
_PYTESTS_VARIABLES = ("PYTEST_ADDOPTS", "PYTHONWARNINGS")


class Selector:
    """Skips a case only if it passed, is as it was, and nothing that it depends on has changed.

    It keeps no record or snapshot in memory while cases run: those would take a worker's room.
    """

    def __init__(
        self,
        spec: RunSpec,
        machine: events.Machine,
        previous: PreviousRecord | None,
        ignore: Sequence[str],
        scratch: str,
    ) -> None:
        self._plan = plan = spec.plan
        self._previous, self._ignore = previous, ignore
        self._is_of_a_checkout = spec.checkout is not None
        settings, environment = for_selection(plan, spec.setup, machine), environment_for(spec)
        self._started = time.time_ns()
        packages = list(map(str, package_homes(plan)))
        self._files = ProjectFiles(plan.batch.folder, packages, scratch, environment)
        self._digests = {name: d.digest(value) for name, value in settings.items()}
        for name in (*plan.batch.env, *_PYTESTS_VARIABLES):
            self._digests[f"the variable {name}"] = self._files.digest(d.ENVIRONMENT + name)
        self._digests[d.RULES] = _digest_of_the_rules()
        self._places: dict[str, str] = {}
        self._partly_run = {
            plan.layout.name(target.path) for target in plan.targets if target.selector
        } | set(plan.files if spec.setup.keyword else ())
        self._case_digests: dict[str, list[str]] = {}
        self._case_files: list[str] = []
        self._trouble = ""
        """Why this run can neither select nor record."""
        self._snapshot_file = Path(scratch, SNAPSHOT)
        self._snapshot_file.unlink(missing_ok=True)
        known = self._take_inventory(spec.sources)
        inventory = Inventory(self._files.folder, self._files.packages, known)
        Path(scratch, INVENTORY).write_bytes(messages.encode(inventory))

    def _take_inventory(self, sources: Sources) -> dict[str, str]:
        """Digest the project's files, and return those of the packages and the batch's folders."""
        plan, digests = self._plan, {}
        for name, place in sources.places.items():
            if os.path.basename(place) in PYTEST_SETTINGS:
                self._digests[f"pytest's settings in {name}"] = sources.digests[name]
            else:
                digests[place] = sources.digests[name]
        digests |= {str(path): plan.contents[name] for name, path in plan.files.items()}
        planned, known = set(map(str, plan.files.values())), {}
        tops = [*self._files.packages, *(str(target.path) for target in plan.targets)]
        near = dict.fromkeys([*digests, *(each for top in tops for each in files_under(top))])
        own_settings = os.path.abspath(plan.batch.config or "pyproject.toml")
        for path in near | dict.fromkeys(self._files.in_the_repository(tops)):
            name = self._files.name(path) or path
            if os.path.basename(path) in PYTEST_SETTINGS or path == own_settings:
                continue
            digest = digests.get(path) or content_digest(path)
            self._digests[d.PROJECT_FILE + name] = digest
            if is_ignored(name, self._ignore) and not (path in near and name.endswith(".py")):
                continue
            self._places[name] = path
            if path.endswith(YAML_SUFFIXES) and (path in planned or holds_cases(path)):
                self._case_files.append(name)
            elif path in near:
                known[name] = digest
        return known

    def select(self, ready: Ready) -> events.Selection | None:
        """Choose the cases once the country has loaded.

        Return None if there is no earlier record.
        """
        return self.select_with(ready, self._previous) if self._previous else None

    def select_with(self, ready: Ready, previous: PreviousRecord) -> events.Selection:
        self._previous = previous
        if previous.why_everything:
            return self._everything(previous.why_everything)
        with collector_off():
            if (snapshot := self._snapshot()) is None:
                return self._everything(self._trouble)
            if previous.content is None:
                return self._everything(f"{previous.folder} holds no record of this batch")
            try:
                old = Record.from_bytes(previous.content)
            except UnusableError as error:
                return self._everything(f"the record in {previous.folder} {error}")
            if old.head.digests.get(d.RULES) != self._digests[d.RULES]:
                return self._everything(
                    f"the record in {previous.folder} has version {old.head.version} and was made "
                    "under other rules of selection. This run makes a new one"
                )
            if ready.session_wide or ready.max_warnings is not None:
                session_wide = ", ".join(ready.session_wide) or "max_warnings"
                return self._everything(f"{session_wide} judges all the tests together")
            return self._compare(old, snapshot)

    def finish(self, out: OutFolder, journal: Path, *, is_part: bool) -> list[events.Event]:
        """Store the record of this run's cases, including those that were unaffected."""
        with collector_off():
            if (snapshot := self._snapshot()) is None:
                return [events.Note(f"no record was made: {self._trouble}.", urgent=True)]
            run = read_run(journal)
            record = self._build_record(run, journal, snapshot)
        store(record, out, self._plan.layout.bases, is_part=is_part)
        selection = run.last(events.Selection)
        return [self._changes_read(record, selection)] if selection else []

    def _changes_read(self, record: Record, selection: events.Selection) -> events.ChangesRead:
        """Find which of the changes that no recorded case read are read in the new record."""
        if not (selection.unread and (old := self._selected_with(selection))):
            return events.ChangesRead([])
        parameters = ChangedParameters(old.head.parameters, record.head.parameters)
        read = set(record.head.columns)
        for column in record.head.columns:
            read.update(d.PARAMETER + name.partition("[")[0] for name in parameters.behind(column))
        return events.ChangesRead([x for x in selection.unread if selection.read_as[x] in read])

    def _snapshot(self) -> Snapshot | None:
        file = self._snapshot_file
        found = (
            messages.decode(file.read_bytes())
            if file.exists()
            else Snapshot(error="its process died")
        )
        assert isinstance(found, Snapshot)
        if found.error:
            self._trouble = f"the loaded country could not be fingerprinted: {found.error}"
            return None
        found.digests |= self._digests
        return found

    def _everything(self, reason: str) -> events.Selection:
        assert self._previous
        return events.Selection(
            self._previous.is_audit, everything=reason, record=self._record_mark()
        )

    def _record_mark(self) -> str:
        content = self._previous.content if self._previous else None
        return digest_of_bytes(content or b"")

    def _compare(self, old: Record, snapshot: Snapshot) -> events.Selection:
        self._add_files(snapshot.digests, old.head.digests)
        if self._is_of_a_checkout:
            # lowtide itself sets the search path, to lead to the same packages in the checkout.
            for digests in (snapshot.digests, old.head.digests):
                digests.pop("the variable PYTHONPATH", None)
        changes = Changes(old, snapshot, self._accounted_for(snapshot), self._ignore)
        rows, reasons = self._match(old)
        counts = Counter(reasons.values())
        # A case's own reason goes before one that it inherits from another case.
        order = sorted(changes.causes, key=lambda x: (x not in changes.reached_directly, x))
        reached = np.array(order, np.intp)
        by_columns: dict[bytes, list[str]] = {}
        entries = {row: case for case, row in rows.items()}
        for row, flags in enumerate(itertools.islice(old.rows(), len(old.head.links), None)):
            if row not in entries:
                continue
            columns = reached[flags[reached]]
            if (key := columns.tobytes()) not in by_columns:
                by_columns[key] = among(changes.causes, columns.tolist())
            if causes := [*by_columns[key], *changes.descriptions_read_by(flags)]:
                counts.update(dict.fromkeys(causes, 1))
                reasons.setdefault(entries[row], causes[0])
        everywhere = list(dict.fromkeys(changes.everywhere))
        shown = some_of(everywhere, _MOST_NAMED)
        selection = self._everything(f"lowtide cannot tell which cases depend on {shown}")
        total = len(self._plan.entries)
        selection.changes = [*((name, total) for name in everywhere), *counts.most_common()]
        selection.read_as = {k: v for k, v in changes.reviewed.items() if k not in changes.read}
        selection.unread = sorted(selection.read_as)
        if not everywhere:
            selection.everything, selection.because = None, _grouped(self._plan.entries, reasons)
            cases = {case: old.head.cases[row] for case, row in rows.items()}
            selection.skipped_tests = {
                each.path: list(each.tests)
                for name, each in cases.items()
                if each.position is None and name not in reasons
            }
            chosen = sum(each.seconds for name, each in cases.items() if name in reasons)
            selection.share = chosen / (sum(each.seconds for each in cases.values()) or 1)
        return selection

    def _accounted_for(self, snapshot: Snapshot) -> list[str]:
        loaded = (name for name in snapshot.opened_by_the_loader if not name.endswith(".py"))
        return [*self._case_files, *(name for name in loaded if name in self._places)]

    def _add_files(self, digests: dict[str, str], wanted: Iterable[str]) -> list[str]:
        """Add the digests of what cases read outside the country, and return their names."""
        added = [n for n in wanted if n.startswith(d.OUTSIDE_THE_COUNTRY) and n not in digests]
        digests |= {name: self._files.digest(name) for name in added}
        return added

    def _match(self, old: Record) -> tuple[dict[str, int], dict[str, str]]:
        """Return each planned case's row in the old record, and why a case must run regardless."""
        contents, cases = self._plan.contents, old.head.cases
        in_place: dict[tuple[str, int | None], int] = {}
        moved: dict[tuple[str, str], list[int]] = {}
        for row, case in enumerate(cases):
            if old.head.contents.get(case.path) == contents.get(case.path):
                in_place[case.path, case.position] = row
            else:
                moved.setdefault((case.path, case.digest), []).append(row)
        rows, reasons = {}, {}
        edited = {path for path, _ in moved}
        for entry in self._plan.entries:
            found = in_place.get((entry.path, entry.index))
            if entry.path in edited and (digest := self._digest_of(entry.path, entry.index)):
                found = twins.pop(0) if (twins := moved.get((entry.path, digest))) else None
            if found is None or entry.error:
                reasons[entry.id] = "new or edited"
                continue
            rows[entry.id] = found
            if not cases[found].passed:
                reasons[entry.id] = "did not pass"
            elif cases[found].changed_shared:
                reasons[entry.id] = "changed a shared system"
            elif not entry.is_case and entry.path in self._partly_run:
                reasons[entry.id] = "only some tests of its file were asked for"
        return rows, reasons

    def _digest_of(self, path: str, index: int | None) -> str:
        if index is None:
            return ""
        if path not in self._case_digests:
            file = self._plan.files[path]
            digests = casefile.case_digests(file)
            # After an edit these would be of other cases than those that were planned and run.
            is_as_planned = content_digest(file) == self._plan.contents[path]
            self._case_digests[path] = digests if is_as_planned else []
        return next(iter(self._case_digests[path][index:]), "")

    def _build_record(self, run: Run, journal: Path, snapshot: Snapshot) -> Record:
        builder = Builder()
        builder.add_spooled(read_spool(journal, DEPENDENCIES))
        groups: dict[str, list[Case]] = {}
        for case in run.cases.values():
            if case.path in self._plan.files:
                is_python = not case.path.endswith(YAML_SUFFIXES)
                groups.setdefault(case.path if is_python else case.id, []).append(case)
        skipped = [name for name, cases in groups.items() if cases[0].outcome == "unaffected"]
        old = self._selected_with(run.last(events.Selection)) if skipped else None
        recorded = self._carry_over(old, builder, skipped, groups) if old else {}
        for name in groups.keys() - set(skipped):
            first, cases = groups[name][0], groups[name]
            digest, is_python = self._digest_of(first.path, first.index), name == first.path
            if not (digest or is_python) or (is_python and name in self._partly_run):
                continue
            if is_python and run.header.rerun is not None:
                continue
            if first.changed_shared:
                builder.link(_keys_of_edits(first.changed_shared, first.only_aliases), name)
            recorded[name] = RecordedCase(
                first.path,
                first.index,
                digest,
                all(case.outcome == "passed" for case in cases) and builder.has(name),
                round(sum(case.seconds for case in cases), 4),
                bool(first.changed_shared) and not first.only_aliases,
                [(case.id, case.line, case.name) for case in cases if is_python],
            )
        head = Head(VERSION, self._plan.batch.name, dict(self._plan.contents))
        head.parameters, head.accounted_for = snapshot.parameters, self._accounted_for(snapshot)
        head.is_named, head.follows_picks = self._plan.batch.named, True
        head.cases = [recorded[name] for name in groups if name in recorded]
        if not skipped or (old and old.head.definitions):
            head.definitions = self._as_reports_name_them(snapshot.definitions)
        del old
        record = builder.finish(head)
        head.digests = snapshot.digests
        # A file that was changed and put back has its old digest, but the cases saw something else.
        for name in self._add_files(head.digests, head.columns):
            if written_at(self._files.file_behind(name) or "") > self._started:
                head.digests[name] = d.UNSTABLE
        loaded = {
            name.removeprefix(d.LOADING) for name in head.digests if name.startswith(d.LOADING)
        }
        places = self._places | {name: self._files.file_behind(name) for name in loaded}
        for name in (x for x, place in places.items() if written_at(place or "") > self._started):
            head.digests[f"{d.LOADING}{name}, which changed as the record was made"] = d.UNSTABLE
        return record

    def _as_reports_name_them(self, definitions: Definitions) -> Definitions:
        def shown(file: str) -> str:
            path = self._plan.layout.name(Path(self._files.path(file)))
            return file if os.path.isabs(path) or installed_package(Path(path)) else path

        return Definitions(
            [each._replace(file=shown(each.file)) for each in definitions.formulas],
            {shown(file): names for file, names in definitions.parameters.items()},
            definitions.uprates,
            definitions.latest,
        )

    def _selected_with(self, selection: events.Selection | None) -> Record | None:
        """Return the record that the run selected with, or None if a resumed run finds another."""
        content = self._previous.content if self._previous else None
        is_same = selection and selection.record == self._record_mark()
        return Record.from_bytes(content) if content and is_same else None

    def _carry_over(
        self, old: Record, builder: Builder, skipped: list[str], groups: Mapping[str, list[Case]]
    ) -> dict[str, RecordedCase]:
        rows, _ = self._match(old)
        builder.add_record(old, {rows[name]: name for name in skipped})
        return {
            name: old.head.cases[rows[name]]._replace(position=groups[name][0].index)
            for name in skipped
        }


def _digest_of_the_rules() -> str:
    """Digest the code that observes cases and selects them."""
    files = (
        file
        for name in ("core/engines", "core/worker", "selection")
        for file in PACKAGE.glob(f"{name}/**/*.py")
    )
    return d.digest("".join(map(content_digest, sorted(files))))


def _keys_of_edits(names: list[str], only_aliases: bool) -> list[str]:
    if len(names) >= messages.MOST_CHANGED_SHARED:
        return [d.EVERY_LATER_CASE]
    prefixes = [d.PARAMETER] if only_aliases else [d.PARAMETER, d.VARIABLE]
    return [prefix + name for name in names for prefix in prefixes]


def _grouped(
    entries: Iterable[PlannedCase], reasons: Mapping[str, str]
) -> dict[str, dict[str, list[int]]]:
    grouped: dict[str, dict[str, list[int]]] = {}
    for entry in (entry for entry in entries if entry.id in reasons):
        indexes = grouped.setdefault(reasons[entry.id], {}).setdefault(entry.path, [])
        indexes += [] if entry.index is None else [entry.index]
    return grouped
