"""`lowtide plan`."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

from lowtide.cli.options import Parser, cache_sizes
from lowtide.cli.selection import select_plans
from lowtide.errors import Exit, InputError
from lowtide.folder import OutFolder
from lowtide.journal import FORMAT
from lowtide.plan.census import Entry, predicted_builds
from lowtide.plan.shards import MAX_SHARDS
from lowtide.quantities import CacheSize, cache_label, parse_count
from lowtide.report import actions, terminal
from lowtide.report.document import Block, Heading, Table, Text


def main(parser: Parser, words: Sequence[str]) -> Exit:
    parser.add_cases()
    parser.add_out(default=None)
    parser.add_cache_sizes()
    parser.add_argument("--order", choices=("reform", "file"), help="default: file, as in a sweep")
    parser.add_shard()
    parser.value("--matrix", "N", parse_count, "print only the GitHub job matrix for N shards")
    arguments = parser.read(words)
    if arguments.matrix and arguments.matrix > MAX_SHARDS:
        raise InputError(f"a GitHub matrix has at most {MAX_SHARDS} jobs")

    plans, sizes = select_plans(arguments), cache_sizes(arguments)
    batches = [
        {"batch": plan.batch.name, **_census(shard.entries, sizes, arguments.order)}
        for plan, shard in plans
    ]
    broken = [entry for _, shard in plans for entry in shard.entries if entry.error]
    is_empty = not any(plan.entries for plan, _ in plans)
    blocks = [*_blocks(batches, sizes), *(Text(entry.error, "bad") for entry in broken)]
    blocks += [Text("No cases selected.", "bad")] if is_empty else []
    if arguments.out:
        with contextlib.closing(OutFolder(arguments.out)) as out:
            out.write("plan.json", json.dumps({"format": FORMAT, "batches": batches}) + "\n")
    actions.append_summary(blocks)
    if count := arguments.matrix:
        terminal.say(json.dumps({"shard": [f"{n + 1}/{count}" for n in range(count)]}))
    else:
        actions.annotate_unreadable(broken)
        terminal.show(blocks)
    return Exit.FAILED if broken else Exit.NO_CASES if is_empty else Exit.OK


def _census(entries: Sequence[Entry], sizes: Sequence[CacheSize], order: str) -> dict[str, Any]:
    cases = [entry for entry in entries if entry.index is not None and not entry.error]
    if order == "reform":
        cases.sort(key=lambda case: case.key)
    return {
        "files": len({case.path for case in cases}),
        "cases": len(cases),
        "python_files": sum(entry.index is None for entry in entries),
        "reform_cases": sum(bool(case.key or case.uncached) for case in cases),
        "reform_keys": len({case.key for case in cases} - {""}),
        "reform_builds": {str(cache_label(size)): predicted_builds(cases, size) for size in sizes},
        "errors": [entry.error for entry in entries if entry.error],
    }


def _blocks(batches: Sequence[dict[str, Any]], sizes: Sequence[CacheSize]) -> Iterator[Block]:
    titles = {
        "files": "YAML files>",
        "cases": "Cases>",
        "reform_cases": "With a reform>",
        "reform_keys": "Reform keys>",
        "python_files": "Python files>",
    }
    rows = [
        [
            batch["batch"],
            *(f"{batch[name]:,}" for name in titles),
            *(f"{builds:,}" for builds in batch["reform_builds"].values()),
        ]
        for batch in batches
    ]
    yield Heading("Plan")
    builds = [f"Builds at {cache_label(size)}>" for size in sizes]
    yield Table(["Batch", *titles.values(), *builds], rows)
