"""Find the one case that an address or a name stands for."""

import os
from dataclasses import replace

from lowtide.core.command.batches import choose_batches
from lowtide.core.command.request import Request
from lowtide.core.config.errors import InputError
from lowtide.core.config.text import one_line
from lowtide.core.plan.batch import YAML_SUFFIXES, split_selector
from lowtide.core.plan.case_search import files_with_cases
from lowtide.core.plan.planner import Plan, PlannedCase, make_plan

_MOST_LISTED = 10


def find_case(request: Request, asked: str) -> Plan:
    """Find the case, and return a plan of it alone."""
    file = split_selector(asked)[0]
    if file.endswith(".py"):
        raise InputError(f"{asked} is a Python test, and only a YAML case can be explained")
    is_an_address = file.endswith(YAML_SUFFIXES)
    if is_an_address and request.cases.paths:
        raise InputError("only one case can be explained at a time")
    paths = [asked] if is_an_address else request.cases.paths
    if not (paths or request.settings.batches):
        here = request.settings.folder
        paths = list(map(os.path.relpath, files_with_cases(here, (), everywhere=False))) or ["."]
    plans = [
        make_plan(replace(batch, only_yaml=True))
        for batch in choose_batches(replace(request, given=request.given | {"paths": paths}))
    ]
    found = [(plan, entry) for plan in plans for entry in plan.entries]
    if not is_an_address:
        exact = [pair for pair in found if pair[1].name.strip() == asked.strip()]
        found = exact or [pair for pair in found if asked.lower() in pair[1].name.lower()]
    plan, entry = _the_only_one(asked, found)
    if entry.error:
        raise InputError(entry.error)
    path = f"{plan.files[entry.path]}::{entry.index}"
    name = plan.batch.name if plan.batch.named else os.path.basename(entry.path)
    return make_plan(replace(plan.batch, name=name, paths=[path], narrowed=plan.batch.named))


def _the_only_one(asked: str, found: list[tuple[Plan, PlannedCase]]) -> tuple[Plan, PlannedCase]:
    if not found:
        raise InputError(f"no case is named {asked!r}: give its name, or its address as FILE:LINE")
    if len(found) == 1:
        return found[0]
    has_batches = len({plan.batch.name for plan, _ in found}) > 1
    lines = []
    for plan, entry in found[:_MOST_LISTED]:
        batch = f" --batch {plan.batch.name}" if has_batches else ""
        lines.append(f"  {entry.path}:{entry.line}{batch}  {one_line(entry.name, 100)}".rstrip())
    more = [f"  and {len(found) - len(lines):,} more"] if len(found) > len(lines) else []
    title = f"{asked!r} could be any of {len(found):,} cases. Give one of these addresses:"
    raise InputError("\n".join([title, *lines, *more]))
