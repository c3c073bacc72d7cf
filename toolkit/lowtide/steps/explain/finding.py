"""Find the one case that an address or a name stands for."""

import os
from dataclasses import replace

from lowtide.config.errors import InputError
from lowtide.config.text import one_line
from lowtide.plan.batch import YAML_SUFFIXES, split_selector
from lowtide.plan.lint import files_with_cases
from lowtide.plan.planner import Plan, PlannedCase, make_plan
from lowtide.steps.batches import choose_batches
from lowtide.steps.request import Request

_MOST_LISTED = 10


def find_case(request: Request) -> Plan:
    """A plan of that case alone."""
    file = split_selector(request.case)[0]
    if file.endswith(".py"):
        raise InputError(f"{request.case} is a Python test, and only a YAML case can be explained")
    is_an_address = file.endswith(YAML_SUFFIXES)
    if is_an_address and request.paths:
        raise InputError("only one case can be explained at a time")
    paths = [request.case] if is_an_address else request.paths
    if not (paths or request.settings.batches):
        here = request.settings.folder
        paths = list(map(os.path.relpath, files_with_cases(here, (), everywhere=False))) or ["."]
    plans = [
        make_plan(replace(batch, only_yaml=True))
        for batch in choose_batches(replace(request, paths=paths))
    ]
    found = [(plan, entry) for plan in plans for entry in plan.entries]
    if not is_an_address:
        exact = [pair for pair in found if pair[1].name.strip() == request.case.strip()]
        found = exact or [pair for pair in found if request.case.lower() in pair[1].name.lower()]
    plan, entry = _the_only_one(request.case, found)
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
    lines = [
        f"  {entry.path}:{entry.line}{f' --batch {plan.batch.name}' * has_batches}"
        f"  {one_line(entry.name, 100)}".rstrip()
        for plan, entry in found[:_MOST_LISTED]
    ]
    more = [f"  and {len(found) - len(lines):,} more"] * (len(found) > len(lines))
    title = f"{asked!r} could be any of {len(found):,} cases. Give one of these addresses:"
    raise InputError("\n".join([title, *lines, *more]))
