"""The account of `lowtide untested`: by folder, and as a tree of every finding."""

import posixpath
from collections import Counter
from collections.abc import Iterator

from lowtide.config.quantities import counted
from lowtide.config.text import one_line, some_of
from lowtide.report.document import Block, Heading, Row, Table, Text, Tree
from lowtide.report.lint import finding_line
from lowtide.results import events
from lowtide.results.summary import Summary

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


def untested_blocks(summary: Summary, untested: events.Untested) -> Iterator[Block]:
    counts, has_baseline = _counts(untested), summary.last(events.KnownFindings)
    is_short = len(untested.findings) <= _MOST_LISTED
    listed = summary.new_findings if has_baseline else untested.findings * is_short
    yield from map(finding_line, listed)
    for rule in () if has_baseline or is_short else _RULES:
        if names := [each.name or "" for each in untested.findings if each.rule == rule]:
            yield Text(one_line(f"{rule}: {some_of(names, _FIRST_NAMED)}", 600))
    if untested.findings and not has_baseline:
        rows = [
            [name, *(f"{x[key]:,}" for key in _COLUMNS.values())] for name, x in _folders(counts)
        ]
        yield Table(["Folder", *_COLUMNS], rows)
    total = counts.get("", Counter())
    yield Text(
        f"In {counted(untested.cases, 'case')}, {total['never-run']:,} of "
        f"{counted(total['formulas'], 'formula')} never ran, {total['always-default']:,} only gave "
        f"their default value, and {total['never-read']:,} of "
        f"{counted(total['parameters'], 'parameter')} were never read."
    )
    if unread := total["value-never-read"]:
        yield Text(
            f"Of the parameters that were read, no case read the latest value of {unread:,}."
        )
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


def tree_blocks(untested: events.Untested) -> Iterator[Block]:
    counts, rows = _counts(untested), []
    shown: set[str] = set()
    for finding in sorted(untested.findings, key=lambda each: each.path.split("/")):
        places = _places(finding.path)[1:]
        for depth, place in enumerate(places):
            if place not in shown:
                shown.add(place)
                tally = ", ".join(f"{counts[place][r]:,} {r}" for r in _RULES if counts[place][r])
                rows.append(Row(depth, posixpath.basename(place), tally, is_open=depth < 2))
        text = f"{finding.rule}: {finding.name}" + f" from {finding.since}" * bool(finding.since)
        rows.append(Row(len(places), text, f"{finding.path}:{finding.line}"))
    if rows:
        yield Heading("All that is untested")
        yield Tree(rows)


def _places(file: str) -> list[str]:
    """The project itself, each folder on the way to the file, and the file."""
    parts = file.split("/")
    return ["/".join(parts[:depth]) for depth in range(len(parts) + 1)]


def _counts(untested: events.Untested) -> dict[str, Counter[str]]:
    """For each file and each folder above one."""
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


def _folders(counts: dict[str, Counter[str]]) -> list[tuple[str, Counter[str]]]:
    """Rows that add up to the whole. The largest folders get their own, while there is room."""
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
    return [
        ((name or ".") + " (the rest)" * any(x in rows for x in inside.get(name, ())), row)
        for name, row in sorted(rows.items())
        if row
    ]
