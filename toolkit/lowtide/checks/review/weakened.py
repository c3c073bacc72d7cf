"""Find the tests that a change has made weaker."""

import math
from collections.abc import Iterator
from typing import Any

from lowtide.core.config.text import some_of
from lowtide.core.plan.expressions import evaluate
from lowtide.core.plan.findings import Finding
from lowtide.core.plan.keys import DEFAULT_MARGINS
from lowtide.core.plan.pairing import MARGINS, Pair, WrittenCase
from lowtide.core.results.calculations import AN_ERROR, OutputValues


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
