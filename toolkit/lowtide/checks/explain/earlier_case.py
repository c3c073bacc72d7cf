"""Find a case on another revision."""

import shutil
from pathlib import Path

from lowtide.core.command.revision import Revision
from lowtide.core.config.errors import InputError
from lowtide.core.plan.casefile import UnreadableError, read_cases
from lowtide.core.plan.planner import Plan, PlannedCase, make_plan


def plan_on(revision: Revision, plan: Plan) -> tuple[Plan, str]:
    """Plan the revision's version of the case, or today's if it has none, and say if so."""
    (entry,) = plan.entries
    today = plan.files[entry.path].resolve()
    file, note = revision.there(today), ""
    if (index := _index_in(file, today, entry)) is None:
        if not file.parent.resolve().is_relative_to(revision.folder):
            raise InputError(
                f"on {revision.name}, a link leads out of the repository to {file.name}"
            )
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        shutil.copyfile(today, file)
        index = entry.index
        note = f"{revision.name} does not have this case, so today's was run on its code."
    return make_plan(revision.batch_there(plan.batch, [f"{file}::{index}"])), note


def _index_in(file: Path, today: Path, entry: PlannedCase) -> int | None:
    """Find the case in another file, by its name and its place among the cases of that name."""
    try:
        then, now = (
            [index for index, (_, case) in enumerate(read_cases(each)) if case.name == entry.name]
            for each in (file, today)
        )
    except UnreadableError:
        return None
    return then[now.index(entry.index or 0)] if len(then) == len(now) else None
