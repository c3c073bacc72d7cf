"""The account of `lowtide untested`: by folder, and as a tree of every finding."""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence

from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line, shared_start, some_of
from lowtide.core.report.answer import Answer, finding_line, nothing_checked
from lowtide.core.report.document import Block, Heading, Row, Table, Text, Tree
from lowtide.core.results.earlier_results import Key, new_among
from lowtide.core.results.events import Event, Finding, KnownFindings
from lowtide.core.results.model import Results

_COLUMNS = {
    "Formulas>": "formulas",
    "Never run>": "never-run",
    "Always default>": "always-default",
    "Parameters>": "parameters",
    "Never read>": "never-read",
    "Latest value unread>": "value-never-read",
}
_RULES = ("never-run", "always-default", "never-read", "value-never-read")
_MOST_FOLDERS = 16
_MOST_LISTED = 20
_FIRST_NAMED = 3


class Untested(Event):
    findings: list[Finding]
    defined: dict[str, tuple[int, int]]
    """How many formulas and how many parameters each file has."""
    cases: int
    not_passing: int
    not_run: int


def key_of(finding: Finding) -> Key:
    return finding.rule, finding.name or "", finding.since


def answer(results: Results) -> Answer:
    if (untested := results.last(Untested)) is None:
        return Answer()
    known = results.last(KnownFindings)
    # Every country has something untested, so only what a baseline lacks can fail the command.
    new = None if known is None else _worse_than_before(untested.findings, known)
    blocks = list(_blocks(untested, new))
    problems = [] if untested.cases else [nothing_checked("no case ran")]
    if not untested.defined:
        problems = [nothing_checked("no formula or parameter was found in the country's own files")]
    return Answer(
        blocks,
        [*blocks, *_tree_blocks(untested)],
        findings=untested.findings,
        failing=new or (),
        problems=problems,
        forgives_failures=True,
        omits=frozenset({"costs"}),
    )


def _worse_than_before(findings: Sequence[Finding], known: KnownFindings) -> list[Finding]:
    """Return the new findings, except for what was not exercised at all and now is in part."""
    keys = set(known.keys)
    return [
        each
        for each in new_among(findings, known, key_of)
        if not (each.rule == "always-default" and ("never-run", each.name, each.since) in keys)
        and not (each.rule == "value-never-read" and ("never-read", each.name, "") in keys)
    ]


def _blocks(untested: Untested, new: Sequence[Finding] | None) -> Iterator[Block]:
    counts, has_baseline = _counts(untested), new is not None
    is_short = len(untested.findings) <= _MOST_LISTED
    listed = untested.findings if is_short and not has_baseline else new or ()
    yield from map(finding_line, listed)
    if not (has_baseline or is_short):
        for rule in _RULES:
            if names := [each.name or "" for each in untested.findings if each.rule == rule]:
                yield Text(one_line(f"{rule}: {some_of(names, _FIRST_NAMED)}", 600))
    if untested.findings and not has_baseline:
        start, folders = _folders(counts)
        rows = [[name, *(f"{x[key]:,}" for key in _COLUMNS.values())] for name, x in folders]
        yield Table([f"Folder in {start}" if start else "Folder", *_COLUMNS], rows)
    total = counts.get("", Counter())
    yield Text(
        f"In {counted(untested.cases, 'case')}, {total['never-run']:,} of "
        f"{counted(total['formulas'], 'formula')} never ran, {total['always-default']:,} only gave "
        f"their default value, and {total['never-read']:,} of "
        f"{counted(total['parameters'], 'parameter')} were never read."
    )
    if unread := total["value-never-read"]:
        yield Text(f"Latest values and brackets that no case read, in the others: {unread:,}.")
    if has_baseline:
        yield Text(f"{counted(len(listed), 'finding')} that the baseline lacks.")
    if untested.not_run:
        yield Text(
            f"Warning: the run left out {counted(untested.not_run, 'case')}, "
            "which may well test some of these."
        )
    if untested.not_passing:
        yield Text(
            f"Warning: {counted(untested.not_passing, 'case')} did not pass, and may have stopped "
            "before reaching some of these. `lowtide run` tells which."
        )


def _tree_blocks(untested: Untested) -> Iterator[Block]:
    counts, rows = _counts(untested), []
    shown: set[str] = set()
    for finding in sorted(untested.findings, key=lambda each: each.path.split("/")):
        places = _places(finding.path)[1:]
        for depth, place in enumerate(places):
            if place not in shown:
                shown.add(place)
                tally = ", ".join(f"{counts[place][r]:,} {r}" for r in _RULES if counts[place][r])
                rows.append(Row(depth, posixpath.basename(place), tally, is_open=depth < 2))
        text = f"{finding.rule}: {finding.name}" + (
            f" from {finding.since}" if finding.since else ""
        )
        rows.append(Row(len(places), text, f"{finding.path}:{finding.line}"))
    if rows:
        yield Heading("All that is untested")
        yield Tree(rows)


def _places(file: str) -> list[str]:
    """List the project itself, each folder on the way to the file, and the file."""
    parts = file.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


def _counts(untested: Untested) -> dict[str, Counter[str]]:
    """Count the definitions and findings in each file and in each folder above one."""
    files = {
        file: Counter(formulas=formulas, parameters=parameters, parameter_files=min(parameters, 1))
        for file, (formulas, parameters) in untested.defined.items()
    }
    for finding in untested.findings:
        files[finding.path][finding.rule] += 1
    counts: dict[str, Counter[str]] = {}
    for file, own in files.items():
        for place in _places(file):
            counts.setdefault(place, Counter()).update(own)
    return counts


def _folders(counts: dict[str, Counter[str]]) -> tuple[str, list[tuple[str, Counter[str]]]]:
    """Return the folder that all are in, and rows that add up to the whole.

    The largest folders get a row of their own.
    """
    inside: dict[str, list[str]] = {}
    for folder in filter(None, {posixpath.dirname(place) for place in counts}):
        inside.setdefault(posixpath.dirname(folder), []).append(folder)

    def size(folder: str) -> tuple[float, str]:
        # By the file, because one table of values can be thousands of parameters.
        keys = ("formulas", "parameter_files")
        return sum(counts[folder][key] / (counts[""][key] or 1) for key in keys), folder

    rows, candidates = {"": counts[""]}, list(inside.get("", ()))
    while candidates and sum(map(bool, rows.values())) < _MOST_FOLDERS:
        candidates.remove(largest := max(candidates, key=size))
        parent = posixpath.dirname(largest)
        rows[parent], rows[largest] = rows[parent] - counts[largest], +counts[largest]
        candidates += inside.get(largest, ())
    listed = [name for name in sorted(rows) if rows[name]]
    start = "".join(f"{x}/" for x in shared_start(name.split("/")[:-1] for name in listed))

    def title(name: str) -> str:
        rest = " (the rest)" if any(x in rows for x in inside.get(name, ())) else ""
        return (name.removeprefix(start) or ".") + rest

    return start, [(title(name), rows[name]) for name in listed]
