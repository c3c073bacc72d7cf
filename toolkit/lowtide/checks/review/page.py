"""The whole review, as trees that report.html can fold and search."""

from collections.abc import Iterator

from lowtide.checks.review import wording
from lowtide.checks.review.events import Breakage, ModelChanges, Reviewed
from lowtide.checks.review.whole import by_cause
from lowtide.core.config.quantities import counted
from lowtide.core.report.document import Block, Heading, Row, Text, Tree

# A list that is no longer than this is shown unfolded.
_FEW = 10


def blocks(review: Reviewed) -> Iterator[Block]:
    yield from map(Text, review.notes)
    findings = [*review.unchecked, *review.weakened]
    sections = {
        f"What broke since {review.revision}": (wording.outcomes(review), _outcomes(review)),
        "What changed in the model": ("", _model(review.model)),
        "What that did to results": (wording.what_was_compared(review), _results(review)),
        "What nobody checks": (
            "",
            (Row(0, f"{each.rule}: {each.message}", wording.place(each)) for each in findings),
        ),
    }
    for title, (lead, found) in sections.items():
        rows = list(found)
        yield Heading(title)
        if lead or not rows:
            yield Text(lead or "Nothing.")
        if rows:
            yield Tree(rows)
    if review.why_every_case:
        yield Text(f"Every case ran on the old side, because {review.why_every_case}.")


def title_of(broken: Breakage) -> str:
    return broken.case.label + (" (a new case)" if broken.is_new_case else "")


def _outcomes(review: Reviewed) -> Iterator[Row]:
    for broken in review.broken:
        yield Row(0, title_of(broken), is_open=len(review.broken) <= _FEW)
        yield from (Row(1, line) for line in broken.failure)
        yield from (Row(row.depth + 1, row.text, row.place, True) for row in broken.rows)
    lists = {"Newly passing": review.newly_passing, "Failing before too": review.still_failing}
    for title, cases in lists.items():
        if cases:
            yield Row(0, f"{title}: {counted(len(cases), 'case')}")
            yield from (Row(1, case.name, case.place) for case in cases)


def _model(model: ModelChanges) -> Iterator[Row]:
    for file in model.files:
        title = f"{file.name}: {counted(len(file.values), 'value')}"
        yield Row(0, title, file.path, len(model.files) <= _FEW)
        yield from (Row(1, wording.value_line(file, value, in_full=True)) for value in file.values)
        if file.uprates:
            yield Row(1, wording.uprates(file))
            yield from (Row(2, name) for name in sorted(file.uprates))
    if model.derived:
        yield Row(0, wording.derived(model.derived))
        yield from (Row(1, name) for name in model.derived)
    for each in model.code:
        place = f"{each.path}:{each.line}" if each.line else each.path
        yield Row(0, wording.code_lines([each], 1)[0], place)


def _results(review: Reviewed) -> Iterator[Row]:
    for causes, variables in by_cause(review.movements):
        yield Row(0, f"Cause: {', '.join(causes) or wording.causes(causes)}", is_open=True)
        for moved in variables:
            yield Row(1, f"{moved.name} {wording.extent(moved)} in {wording.cases(moved)}")
            for each in moved.movements:
                inside = " (inside the margin)" if each.is_unnoticed else ""
                yield Row(2, f"{each.output}: {each.old} -> {each.new}{inside}", each.case.label)
