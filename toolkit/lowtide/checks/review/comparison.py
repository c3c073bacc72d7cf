"""Compare what the two sides' cases gave: outcomes, values and their causes."""

from collections.abc import Iterator, Mapping

from lowtide.checks.review import weakened
from lowtide.checks.review.events import Breakage, Movement, Reviewed
from lowtide.checks.review.sides import Sides
from lowtide.core.config.text import one_line
from lowtide.core.report.changed_calculations import Changes
from lowtide.core.report.failures import cause_lines
from lowtide.core.results.calculations import AN_ERROR, Calculated
from lowtide.core.results.events import End
from lowtide.core.results.model import RED, Case

_PARAMETER = "parameter "


def compare_cases(sides: Sides, groups: Mapping[str, str], review: Reviewed) -> None:
    """Add the findings of each case to the review.

    `groups` gives the edited file behind each parameter, so that siblings make one cause.
    """
    spec = sides.new.spec
    for case in sides.run.cases.values():
        pair = sides.pairing.pairs.get(case.id)
        twin = sides.before.ends.get(case.id)
        is_comparable = bool(pair and pair.is_comparable)
        changes = _changes(sides, case.id) if is_comparable else None
        causes = {
            title: _grouped(names, groups)
            for title, names in (changes.causes() if changes else {}).items()
        }
        if case.outcome in RED and twin and twin.outcome in RED:
            review.still_failing.append(case.where)
        elif case.outcome in RED:
            review.broken.append(_breakage(case, twin, changes, causes))
        elif twin and twin.outcome in RED and case.outcome in ("passed", "unaffected"):
            review.newly_passing.append(case.where)
        if case.index is None:
            continue
        old, new = (found.values.get(case.id, {}) for found in (sides.before, sides.now))
        if is_comparable and old.keys() & new.keys():
            review.compared += 1
            review.movements += _movements(sides, case, causes)
        elif case.id in sides.unaffected:
            review.unaffected += 1
        else:
            review.uncompared += 1
        if pair:
            review.weakened += weakened.weakened_in(pair, spec.plan.engine, old, new)
    # Of a file from which only some cases were asked for, the others would seem to be gone.
    if not any(target.selector for target in spec.plan.targets):
        review.weakened += map(weakened.deleted, sides.pairing.deleted)


def _changes(sides: Sides, case: str) -> Changes | None:
    tried = (found.traces.get(case) for found in (sides.before, sides.now))
    old, new = (each.last(Calculated) if each else None for each in tried)
    return Changes(old, new) if old and new else None


def _grouped(causes: list[str], groups: Mapping[str, str]) -> list[str]:
    def group_of(cause: str) -> str:
        name = cause.removeprefix(_PARAMETER).partition("[")[0]
        is_grouped = cause.startswith(_PARAMETER) and groups.get(name)
        return _PARAMETER + groups[name] if is_grouped else cause

    return sorted(set(map(group_of, causes)))


def _movements(sides: Sides, case: Case, causes: Mapping[str, list[str]]) -> Iterator[Movement]:
    twin, pair = sides.before.ends[case.id], sides.pairing.pairs[case.id]
    before = sides.before.values[case.id]
    for key, now in sides.now.values[case.id].items():
        if key in before and before[key].text != now.text:
            # An output that raised has only its keys for a name.
            named = before[key] if now.text == AN_ERROR else now
            is_rewritten = pair.old.expected.get(key) != pair.new.expected.get(key)
            yield Movement(
                case.where,
                named.variable,
                f"{named.title} for {named.member}" if named.member else named.title,
                before[key].text,
                now.text,
                causes.get(named.title, []),
                not (case.is_bad or twin.outcome in RED or is_rewritten),
            )


def _breakage(
    case: Case, twin: End | None, changes: Changes | None, causes: Mapping[str, list[str]]
) -> Breakage:
    failure = list(cause_lines(case.cause)) if case.cause else [one_line(case.message, 400)]
    outputs = case.cause.outputs if case.cause else ()
    titles = [f"{each.variable}@{each.period}" for each in outputs] or list(causes)
    names = sorted({name for title in titles for name in causes.get(title, ())})
    return Breakage(
        case.where, twin is None, failure, names, changes.rows_on_a_screen() if changes else []
    )
