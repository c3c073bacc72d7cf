"""`lowtide plan`: count the cases and their reforms, without importing the country."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from lowtide.core.command import options
from lowtide.core.command.batches import given_costs, make_plans
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import CacheSize, cache_label
from lowtide.core.plan.planner import PlannedCase, predicted_builds
from lowtide.core.plan.shards import MAX_SHARDS
from lowtide.core.report import actions, terminal
from lowtide.core.report.document import Block, Heading, Table, Text
from lowtide.core.results.events import FORMAT
from lowtide.core.results.folder import OutFolder


def _add_arguments(parser: Parser) -> None:
    options.add_cases(parser)
    options.add_cache_sizes(parser)
    parser.add("--order", "default: file, as in a sweep", choices=("reform", "file"))
    options.add_shards(parser)
    parser.group = Group.CI
    parser.value("--matrix", "N", quantities.parse_count, "print only GitHub's matrix for N shards")


def _main(request: Request) -> Exit:
    count = request.given.get("matrix", 0)
    if count > MAX_SHARDS:
        raise InputError(f"a GitHub matrix has at most {MAX_SHARDS} jobs")
    plans, sizes = make_plans(request, given_costs(request)), request.cache_sizes()
    batches = [
        {"batch": plan.batch.name, **_count(shard.entries, sizes, request.given.get("order"))}
        for plan, shard in plans
    ]
    broken = [entry for _, shard in plans for entry in shard.entries if entry.error]
    is_empty = not any(plan.entries for plan, _ in plans)
    blocks = [*_blocks(batches, sizes), *(Text(entry.error, "bad") for entry in broken)]
    blocks += [Text(f"{plan.batch.name}: {text}") for plan, _ in plans for text in plan.warnings]
    blocks += [Text("No cases selected.", "bad")] if is_empty else []
    data = json.dumps({"format": FORMAT, "batches": batches}) + "\n"
    if "out" in request.given:
        with OutFolder(request.out_folder) as out:
            out.write("plan.json", data)
    actions.append_summary(blocks)
    if request.output.json:
        terminal.emit(data, request.output.standard_output)
    with request.output.answering():
        if count:
            terminal.say(json.dumps({"shard": [f"{n + 1}/{count}" for n in range(count)]}))
        else:
            actions.annotate_unreadable(broken)
            terminal.show(blocks)
    return Exit.FAILED if broken else Exit.NO_CASES if is_empty else Exit.OK


def _count(
    entries: Sequence[PlannedCase], sizes: Sequence[CacheSize], order: str | None
) -> dict[str, Any]:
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


COMMAND = Command("tests", _add_arguments, _main)
