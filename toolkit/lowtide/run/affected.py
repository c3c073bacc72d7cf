"""Choose the cases that a change can affect, and make the record for the next such choice."""

import importlib.metadata
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from packaging.utils import canonicalize_name

from lowtide.engines.reads.closures import digest
from lowtide.plan import casefile, things
from lowtide.plan.census import Entry, collector_off, content_digest
from lowtide.plan.keys import names_in_key
from lowtide.plan.sources import package_homes
from lowtide.protocol import messages
from lowtide.protocol.messages import Fingerprints, Ready, Survey
from lowtide.results import events
from lowtide.results.journal import read_events
from lowtide.results.reader import read_run
from lowtide.results.record import Builder, Known, Record, UnusableError
from lowtide.run.order import Order

_REVIEWED = (things.VARIABLE, things.FORMULA, things.PARAMETER)


class Selector:
    """Skips a case only if it passed, is as it was, and nothing that it read has changed since."""

    def __init__(self, order: Order, scratch: str, machine: events.Machine) -> None:
        self._order = order
        self._plan = plan = order.plan
        self._machine = machine
        self._taken = Path(scratch, messages.FINGERPRINTS)
        self._taken.unlink(missing_ok=True)
        self._now: dict[str, int] = {}
        self.trouble = ""
        """Why this run can neither select nor record."""
        self._rows: dict[str, int] = {}
        """For each planned case that is as it was, its row in the earlier record."""
        self._digests: dict[str, list[str]] = {}
        self._homes = package_homes(plan)
        named = [names_in_key(key) for key in {entry.key for entry in plan.entries}]
        survey = Survey(
            order.sources.places,
            order.sources.digests,
            packages=list(map(str, self._homes)),
            homes=[plan.batch.folder, *(str(home.parent) for home in self._homes)],
            reforms=sorted({name for reforms, _ in named for name in reforms}),
            extensions=sorted({name for _, extensions in named for name in extensions}),
        )
        Path(scratch, messages.SURVEY).write_bytes(messages.encode(survey))

    def select(self, ready: Ready) -> events.Selection | None:
        """The country has loaded. None if there is nothing to select against."""
        taken = messages.decode(self._taken.read_bytes()) if self._taken.exists() else None
        trouble = taken.error if isinstance(taken, Fingerprints) else "its process died"
        if isinstance(taken, Fingerprints) and not trouble:
            self._now = taken.things | dict(self._surroundings())
        else:
            self.trouble = f"the loaded country could not be fingerprinted: {trouble}"
        if (earlier := self._order.earlier) is None:
            return None
        if self.trouble:
            return self._everything(self.trouble)
        if earlier.content is None:
            return self._everything(f"{earlier.folder} holds no record of this batch")
        try:
            # Not kept: unpacked, a large suite's record would take a worker's room in the budget.
            old = Record.from_bytes(earlier.content)
        except UnusableError as error:
            return self._everything(f"the record in {earlier.folder} {error}")
        if ready.judges or ready.max_warnings is not None:
            return self._everything(
                f"{', '.join(ready.judges) or 'max_warnings'} judges all the tests together"
            )
        return self._compare(old)

    def record(self, journal: Path) -> Record | None:
        """Of this run's cases, those that were not run because they were unaffected among them."""
        if not self._now:
            return None
        run, plan = read_run(journal), self._plan
        builder = Builder(plan.batch.name, self._now, plan.contents)
        builder.add_reads(
            event for event in read_events(journal) if isinstance(event, events.Reads)
        )
        cases = [
            case
            for case in run.cases.values()
            if case.index is not None and case.path in plan.files
        ]
        kept = {self._rows[case.id]: case.id for case in cases if case.outcome == "unaffected"}
        known = {}
        if kept and self._order.earlier and self._order.earlier.content:
            old = Record.from_bytes(self._order.earlier.content)
            builder.add_rows(old, kept)
            for row, name in kept.items():
                known[name] = old.cases[row]._replace(position=run.cases[name].index or 0)
        with collector_off():
            for case in (case for case in cases if case.outcome != "unaffected"):
                if (case.index or 0) < len(digests := self._digests_of(case.path)):
                    known[case.id] = Known(
                        case.path,
                        case.index or 0,
                        digests[case.index or 0],
                        case.outcome == "passed" and builder.has(case.id),
                        case.seconds,
                        bool(case.changed_shared) and not case.only_aliases,
                    )
        return builder.finish(known)

    def _everything(self, reason: str) -> events.Selection:
        assert self._order.earlier
        return events.Selection(self._order.earlier.is_audit, everything=reason)

    def _surroundings(self) -> Iterator[tuple[str, int]]:
        batch, setup = self._plan.batch, self._order.setup
        # Their files are fingerprinted, and their versions change with every merge.
        owners = importlib.metadata.packages_distributions()
        own = {
            canonicalize_name(name)
            for home in self._homes
            for name in owners.get(home.name, [home.name])
        }
        for name, version in self._machine.packages.items():
            if name not in own:
                yield things.PACKAGE + name, digest(version)
        options = {
            name: value
            for name, value in batch.options.deciding().items()
            if name not in ("name_filter", "verbose")
        }
        for name, value in {
            "Python": self._machine.python.rpartition(".")[0],
            "country": batch.country,
            "env": sorted(batch.env.items()),
            "fail-on-changed-shared": setup.fail_on_changed_shared,
            **options,
        }.items():
            yield things.SETTING + name, digest(json.dumps(value))

    def _compare(self, old: Record) -> events.Selection:
        changed = sorted(
            name
            for name in {*old.fingerprints, *self._now}
            if old.fingerprints.get(name) != self._now.get(name)
        )
        cases = [entry for entry in self._plan.entries if entry.is_case]
        with collector_off():
            reasons = self._match(old, cases)
        rows = np.array([self._rows.get(entry.id, -1) for entry in cases], int)
        counts = Counter(reasons.values())
        readers, unread = old.readers(changed), []
        for thing in changed:
            selected = (
                np.append(readers[thing], False)[rows] if thing in readers else np.zeros(0, bool)
            )
            if selected.any():
                counts[thing] = int(selected.sum())
                for position in np.flatnonzero(selected).tolist():
                    reasons.setdefault(cases[position].id, thing)
            elif thing.startswith(_REVIEWED) and 1 not in (
                self._now.get(thing),
                old.fingerprints.get(thing),
            ):
                unread.append(thing)
        everywhere = [thing for thing in changed if thing.startswith(things.OF_EVERY_CASE)]
        selection = self._everything(
            f"lowtide cannot tell which cases depend on {', '.join(everywhere[:10])}"
        )
        selection.changes = [*((thing, len(cases)) for thing in everywhere), *counts.most_common()]
        selection.unread = [thing for thing in unread if thing in self._now]
        if not everywhere:
            selection.everything, selection.because = None, _grouped(reasons)
        seconds = [old.cases[row].seconds if row >= 0 else 0.0 for row in rows.tolist()]
        chosen = sum(
            s for s, entry in zip(seconds, cases, strict=True) if everywhere or entry.id in reasons
        )
        selection.share = chosen / (sum(seconds) or 1)
        return selection

    def _match(self, old: Record, cases: list[Entry]) -> dict[str, str]:
        """Find each case in the earlier record, and give the reasons that lie in the cases."""
        files: dict[str, dict[int, int]] = {}
        for row, known in enumerate(old.cases):
            files.setdefault(known.path, {})[known.position] = row
        reasons, left = {}, dict[tuple[str, str], list[int]]()
        for row, known in enumerate(old.cases):
            if old.contents.get(known.path) != self._plan.contents.get(known.path):
                left.setdefault((known.path, known.digest), []).append(row)
        for entry in cases:
            row_found: int | None = None
            if old.contents.get(entry.path) == self._plan.contents[entry.path]:
                row_found = files.get(entry.path, {}).get(entry.index or 0)
            elif (entry.index or 0) < len(digests := self._digests_of(entry.path)):
                twins = left.get((entry.path, digests[entry.index or 0]))
                row_found = twins.pop(0) if twins else None
            if row_found is None or entry.error:
                reasons[entry.id] = "new or edited"
            elif not old.cases[row_found].passed:
                reasons[entry.id] = "did not pass"
            elif old.cases[row_found].changed_shared:
                reasons[entry.id] = "changed a shared system"
            if row_found is not None:
                self._rows[entry.id] = row_found
        return reasons

    def _digests_of(self, name: str) -> list[str]:
        if name not in self._digests:
            digests = casefile.case_digests(self._plan.files[name])
            # After an edit these would be of other cases than those that were planned and run.
            is_as_planned = content_digest(self._plan.files[name]) == self._plan.contents[name]
            self._digests[name] = digests if is_as_planned else []
        return self._digests[name]


def _grouped(reasons: Mapping[str, str]) -> dict[str, dict[str, list[int]]]:
    grouped: dict[str, dict[str, list[int]]] = {}
    for case, reason in reasons.items():
        path, _, index = case.rpartition("::")
        grouped.setdefault(reason, {}).setdefault(path, []).append(int(index))
    return grouped
