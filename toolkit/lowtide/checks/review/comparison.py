"""Compare what the two sides' cases gave, and find the tests that have become weaker."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from lowtide.checks.review.events import Breakage, Movement, Reviewed
from lowtide.checks.review.sides import Sides
from lowtide.core.config.text import one_line, some_of
from lowtide.core.plan.casefile import evaluate
from lowtide.core.plan.keys import DEFAULT_MARGINS
from lowtide.core.plan.pairing import MARGINS, Pair, WrittenCase
from lowtide.core.report.changed_calculations import Changes
from lowtide.core.report.failures import cause_lines
from lowtide.core.results.calculations import AN_ERROR, Calculated, OutputValues
from lowtide.core.results.events import End, Finding
from lowtide.core.results.model import RED, Case, CasePlace

_PARAMETER = "parameter "


def compare_cases(sides: Sides, groups: Mapping[str, str], review: Reviewed) -> None:
    """Add the findings of each case to the review.

    `groups` gives the edited file behind each parameter, so that siblings make one cause.
    """
    spec, pairs = sides.new.spec, sides.pairing.pairs
    for case in sides.run.cases.values():
        review.skipped += case.outcome == "unaffected"
        review.ran += case.outcome in (*RED, "passed")
        twin, changes = sides.as_it_was.ends.get(case.id), _changes(sides, case.id)
        causes = {
            title: _grouped(names, groups)
            for title, names in (changes.causes() if changes else {}).items()
        }
        is_fine = case.outcome in ("passed", "unaffected")
        if case.outcome in RED and twin and _failed_alike(twin, case, sides):
            review.still_failing.append(case.where)
        elif case.outcome in RED:
            is_new = twin is None and case.id not in pairs
            review.broken.append(_breakage(case, changes, causes, is_new_case=is_new))
        elif is_fine and twin and twin.outcome in RED:
            review.newly_passing.append(case.where)
        if is_fine and case.id in sides.own_cases:
            _list_for_own_case(review, sides, case.id).append(case.where)
        if case.index is None or case.outcome == "skipped":
            continue
        if any(sides.outputs_of(case.id)):
            review.compared += 1
            review.movements += _movements(sides, case, causes)
        elif case.id in sides.unaffected:
            review.unaffected += 1
        else:
            review.uncompared += 1
        if (pair := pairs.get(case.id)) and pair.is_edited:
            review.edited_cases += 1
            old, new = (found.values.get(case.id, {}) for found in (sides.as_it_was, sides.now))
            review.weakened += weakened_in(pair, spec.plan.engine, old, new)
            if (now := sides.as_it_was_now.ends.get(case.id)) and now.outcome in RED:
                text = f"its inputs were edited, and as it was it fails now: {_failure(now)[0]}"
                review.weakened.append(_finding("input-edited", pair.new, text))
    # Of a file from which only some cases were asked for, the others would seem to be gone.
    if not any(target.selector for target in spec.plan.targets):
        review.weakened += map(deleted, sides.pairing.deleted)


def _failed_alike(before: End, now: End, sides: Sides) -> bool:
    """Check for a wrong output on both sides, or the same error. Any other is a new failure."""
    if before.outcome not in RED:
        return False
    if any(is_wrong := [bool(each.cause and each.cause.outputs) for each in (before, now)]):
        return all(is_wrong)
    there, here = (each.cause.text if each.cause else each.message for each in (before, now))
    return there.replace(str(sides.revision.folder), str(sides.revision.top)) == here


def _list_for_own_case(review: Reviewed, sides: Sides, case: str) -> list[CasePlace]:
    end = sides.before.ends[case]
    if end.outcome not in RED:
        return review.pass_without
    error = end.cause.text.partition(":")[0] if end.cause else ""
    names_something_new = case not in sides.before.values or "VariableNotFound" in error
    return review.cannot_run_without if names_something_new else review.fail_without


def _failure(end: End) -> list[str]:
    return list(cause_lines(end.cause)) if end.cause else [one_line(end.message, 400)]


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
    passes_on_both = not (case.is_bad or sides.before.ends[case.id].outcome in RED)
    for before, now in sides.outputs_of(case.id):
        if before.text != now.text:
            # An output that raised has only its keys for a name.
            named = before if now.text == AN_ERROR else now
            title = f"{named.title} for {named.member}" if named.member else named.title
            because = causes.get(named.title, [])
            yield Movement(
                case.where, named.variable, title, before.text, now.text, because, passes_on_both
            )


def _breakage(
    case: Case, changes: Changes | None, causes: Mapping[str, list[str]], *, is_new_case: bool
) -> Breakage:
    outputs = case.cause.outputs if case.cause else ()
    titles = [f"{each.variable}@{each.period}" for each in outputs] or list(causes)
    names = sorted({name for title in titles for name in causes.get(title, ())})
    return Breakage(
        case.where,
        is_new_case,
        _failure(case),
        names,
        changes.rows_on_a_screen() if changes else [],
    )


def deleted(case: WrittenCase) -> Finding:
    checked = f", which checked {some_of(list(case.expected))}," if case.expected else ""
    return _finding("case-deleted", case, f"the case {case.entry.name!r}{checked} was deleted")


def weakened_in(pair: Pair, engine: str, old: OutputValues, new: OutputValues) -> Iterator[Finding]:
    """Yield what is weaker in one case. `old` and `new` are the values that the model gave."""
    before, now = pair.old.expected, pair.new.expected
    # An output that is only written in another form, as under its entity, has a new key.
    added = {new[key].variable for key in now.keys() - before.keys() if key in new}
    if removed := [x for x in before if x not in now and added.isdisjoint(x.split(": "))]:
        yield _finding("output-removed", pair.new, f"the case no longer checks {some_of(removed)}")
    kept = [key for key in now if key in before]
    widened = [
        key
        for key in kept
        if _tolerance(pair.new, key, now[key], engine) > _tolerance(pair.old, key, now[key], engine)
    ]
    if widened:
        margins = " to ".join(_margins_text(case) for case in (pair.old, pair.new))
        text = f"the margin of {some_of(widened)} went from {margins}"
        yield _finding("margin-widened", pair.new, text)
    rewritten = [
        f"{key} ({before[key]} -> {now[key]})"
        for key in kept
        if _numbers(before[key]) != _numbers(now[key])
        and pair.is_comparable
        and key in old
        and old[key] == new.get(key)
        and old[key].text != AN_ERROR
    ]
    if rewritten:
        text = f"the model gives what it gave before, but the case rewrote {some_of(rewritten)}"
        yield _finding("expected-rewritten", pair.new, text)


def _finding(rule: str, case: WrittenCase, message: str) -> Finding:
    return Finding(rule, case.entry.path, case.entry.line, message, case=case.entry.name)


def _numbers(expected: Any) -> list[Any]:
    """Return an expected value in one form, whether it is a number, an expression or a list."""
    values = expected if isinstance(expected, list) else [expected]
    worked_out = (evaluate(each) if isinstance(each, str) else None for each in values)
    return [x if number is None else number for x, number in zip(values, worked_out, strict=True)]


def _tolerance(case: WrittenCase, key: str, expected: Any, engine: str) -> float:
    """Return how far a value may be from `expected`, and still pass under this case's margins."""
    sizes = [abs(x) for x in _numbers(expected) if type(x) in (int, float)]
    absolute, relative = (_margin_for(case.margins.get(name), key) for name in MARGINS)
    if not sizes:
        return 0.0
    if absolute is None and relative is None:
        return DEFAULT_MARGINS[engine]
    # Where both are given, both must hold.
    return min(
        math.inf if absolute is None else absolute,
        math.inf if relative is None else relative * max(sizes),
    )


def _margin_for(margin: Any, key: str) -> float | None:
    if isinstance(margin, dict):
        margin = next((margin[x] for x in (*key.split(": "), "default") if x in margin), None)
    (number,) = _numbers([margin])
    return float(number) if isinstance(number, int | float) else None


def _margins_text(case: WrittenCase) -> str:
    texts = (f"{value} {name.partition('_')[0]}" for name, value in case.margins.items())
    return " and ".join(texts) or "the default"
