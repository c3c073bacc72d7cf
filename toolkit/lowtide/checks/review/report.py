"""The answer of `lowtide review`, in three lengths: a screen, a pull request and a page."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

import msgspec

from lowtide.checks.review import wording
from lowtide.checks.review.events import Breakage, ModelChanges, ParameterFile, Reviewed
from lowtide.checks.review.whole import by_cause, join
from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Heading, Row, Table, Text, Tree
from lowtide.core.results.events import Finding, Problem
from lowtide.core.results.model import Results

T = TypeVar("T")
# A list that is no longer than this is shown unfolded.
_FEW = 10


def answer(results: Results) -> Answer:
    shards = [shard for run in results.runs for shard in run.shards or [run]]
    # A shard that was given no case does not even load the country.
    reviews = [shard.last(Reviewed) for shard in shards if shard.cases or shard.manifest]
    found = [each for each in reviews if each]
    if len({each.commit for each in found}) > 1:
        text = "The shards were compared with different revisions: give each the same --against."
        return Answer(problems=[Problem(Exit.INCOMPLETE, text)])
    if not found or len(found) < len(reviews):
        return Answer()
    review = join(found)
    if any(run.is_one_of_several_shards for run in results.runs):
        review.unchecked = []
        review.notes.append("This is one shard. Only `lowtide report` can say what no case reads.")
    failing = list(map(_as_a_finding, review.broken))
    warned = [*review.unchecked, *review.weakened]
    data = msgspec.to_builtins(review)
    return Answer(
        list(_summary(review)),
        list(_page(review)),
        findings=[*failing, *warned],
        failing=() if review.all_must_pass else failing,
        data={"review": _with_named_cases(data)},
        forgives_failures=not review.all_must_pass,
        # The time and the peak are of today's run alone, and would mislead as those of the command.
        omits=frozenset({"costs", "totals", "partial run"}),
        screen=list(screen(review)),
        warned=warned,
    )


def _as_a_finding(broken: Breakage) -> Finding:
    because = f" Cause: {wording.causes(broken.causes)}." if broken.causes else ""
    text = one_line("; ".join(broken.failure), 1000) + because
    return Finding("newly-fails", broken.case.path, broken.case.line, text, case=broken.case.name)


def _with_named_cases(data: dict[str, Any]) -> dict[str, Any]:
    """Write each case as an object, and leave out what only the journal needs."""
    fields = ("path", "line", "name")
    public = {x: data[x] for x in data if x not in ("event", "at", "unchecked", "weakened")}
    for name in ("newly_passing", "still_failing"):
        public[name] = [dict(zip(fields, case, strict=True)) for case in data[name]]
    for name in ("broken", "movements"):
        public[name] = [x | {"case": dict(zip(fields, x["case"], strict=True))} for x in data[name]]
    return public


def _first(items: Sequence[T], most: int, noun: str) -> tuple[Sequence[T], str]:
    """Return the first few items, and a sentence on the rest if there are any."""
    rest = len(items) - most
    return items[:most], f"report.html has {counted(rest, 'more ' + noun)}." if rest > 0 else ""


def screen(review: Reviewed) -> Iterator[Block]:
    def indented(lines: Sequence[str], most: int) -> Iterator[Block]:
        shown = lines if len(lines) <= most else lines[: most - 1]
        short = list(map(wording.for_a_screen, shown))
        for line, text in zip(shown, short, strict=True):
            # Two states' parameters may differ only in the part that is cut.
            yield Text(f"  {text if short.count(text) == 1 else one_line(line, 400)}")
        if len(shown) < len(lines):
            yield Text(f"  and {len(lines) - len(shown):,} more")

    yield Text(f"Against {review.revision}: {wording.outcomes(review)}", _tone(review))
    for broken in review.broken[:2]:
        cause = [f"cause: {wording.causes(broken.causes)}"] if broken.causes else []
        yield Text(f"  {one_line(broken.case.label, 400)}")
        yield from (Text(f"    {wording.for_a_screen(x)}") for x in (*broken.failure[:1], *cause))
    if len(review.broken) > 2:
        yield Text(f"  and {len(review.broken) - 2:,} more")
    model = []
    for file in review.model.files:
        more = f" and {len(file.values) - 1:,} more" if len(file.values) > 1 else ""
        latest = max(file.values, key=lambda value: value.date)
        line = f"{file.name} {wording.value_line(file, latest)}{more}"
        model.append(", which ".join(filter(None, [line, wording.uprates(file)])))
    others = [wording.derived(review.model.derived)] if review.model.derived else []
    others += wording.code_lines(review.model.code, 3)
    yield Text("Changed in the model:" if model or others else "The model has not changed.")
    yield from indented(model, 4)
    yield from indented(others, 3)
    yield Text(wording.what_was_compared(review))
    moved = [
        f"{each.name} {wording.extent(each) or wording.example(each)} in {wording.cases(each)}: "
        + wording.causes(causes)
        for causes, variables in by_cause(review.movements)
        for each in variables
    ]
    yield from indented(moved, 4)
    findings = [*review.unchecked, *review.weakened]
    counts = Counter(each.rule for each in findings)
    if findings:
        yield Text(f"Checked by nobody: {', '.join(f'{n:,} {x}' for x, n in counts.items())}")
    lines = [text for text, _ in wording.findings(review.unchecked)]
    # Only its place tells one weakened case from the next.
    lines += [f"{os.path.basename(wording.place(x))}: {x.message}" for x in review.weakened]
    yield from indented(lines, 4)
    yield from map(Text, review.notes)


def _summary(review: Reviewed) -> Iterator[Block]:
    yield from map(Text, review.notes)
    yield Heading(f"What broke since {review.revision}")
    yield Text(wording.outcomes(review), _tone(review))
    shown, rest = _first(review.broken, 5, "new failure")
    for broken in shown:
        yield Text(title_of(broken))
        yield Tree([*(Row(0, line) for line in broken.failure[:5]), *broken.rows])
    yield from _texts(rest)
    yield from _model(review)
    yield from _results(review)
    yield Heading("What nobody checks")
    findings, rest = _first(
        list(wording.findings([*review.unchecked, *review.weakened])), 25, "finding"
    )
    if findings:
        yield Table(["Finding", "Where"], findings)
    else:
        yield Text("Some case exercises each changed value and formula, and no test is weaker.")
    yield from _texts(rest)


def _model(review: Reviewed) -> Iterator[Block]:
    model = review.model
    yield Heading("What changed in the model")
    files, other_files = _first(model.files, 25, "file")
    if files:
        yield from parameter_table(files)
    yield from _texts(other_files, wording.derived(model.derived) if model.derived else "")
    yield from _texts(*wording.code_lines(model.code, 12))
    if not (model.files or model.derived or model.code):
        yield Text("No parameter, variable or formula has changed.")


def parameter_table(files: Sequence[ParameterFile]) -> Iterator[Block]:
    # What all the names start with stands once, above the table.
    parents = [file.name.rpartition(".")[0] for file in files]
    start = wording.common_start(parents) if len(files) > 1 else ""
    rows, most = [], 6 if len(files) > 3 else 20
    for file in files:
        histories = list(wording.histories(file))
        if file.is_new and len(histories) > most:
            histories = [(counted(len(file.values), "new value"), "", "", "")]
        own_name = file.name.removeprefix(start).lstrip(".")
        name = ", which ".join(filter(None, [own_name, wording.uprates(file)]))
        rows += [["" if index else name, *row] for index, row in enumerate(histories[:most])]
        if len(histories) > most:
            rows.append(["", f"and {len(histories) - most:,} more", "", "", ""])
    columns = ["Parameter", "Part", "From", "Old>", "New>"]
    if not any(part for _, part, *_ in rows):
        for row in (columns, *rows):
            del row[1]
    yield from _texts(start and f"Under {start}:")
    yield Table(columns, rows)


def _results(review: Reviewed) -> Iterator[Block]:
    yield Heading("What that did to results")
    yield Text(wording.what_was_compared(review))
    groups, other_causes = _first(by_cause(review.movements), 10, "cause")
    for causes, variables in groups:
        yield Text(f"Cause: {wording.causes(causes)}")
        shown, rest = _first(variables, 8, "variable")
        rows = [
            [x.name, wording.cases(x), wording.extent(x), wording.example(x), x.example.case.place]
            for x in shown
        ]
        yield Table(["Output", "Moved in", "By>", "Example", "Case"], rows)
        yield from _texts(rest)
    yield from _texts(other_causes)


def _texts(*texts: str) -> Iterator[Block]:
    return map(Text, filter(None, texts))


def _tone(review: Reviewed) -> str:
    return "bad" if review.broken else "good"


def _page(review: Reviewed) -> Iterator[Block]:
    yield from map(Text, review.notes)
    findings = [*review.unchecked, *review.weakened]
    sections = {
        f"What broke since {review.revision}": (wording.outcomes(review), _outcome_rows(review)),
        "What changed in the model": ("", _model_rows(review.model)),
        "What that did to results": (wording.what_was_compared(review), _result_rows(review)),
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


def _outcome_rows(review: Reviewed) -> Iterator[Row]:
    for broken in review.broken:
        yield Row(0, title_of(broken), is_open=len(review.broken) <= _FEW)
        yield from (Row(1, line) for line in broken.failure)
        yield from (Row(row.depth + 1, row.text, row.place, True) for row in broken.rows)
    lists = {"Newly passing": review.newly_passing, "Failing before too": review.still_failing}
    for title, cases in lists.items():
        if cases:
            yield Row(0, f"{title}: {counted(len(cases), 'case')}")
            yield from (Row(1, case.name, case.place) for case in cases)


def _model_rows(model: ModelChanges) -> Iterator[Row]:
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


def _result_rows(review: Reviewed) -> Iterator[Row]:
    for causes, variables in by_cause(review.movements):
        yield Row(0, f"Cause: {', '.join(causes) or wording.causes(causes)}", is_open=True)
        for moved in variables:
            yield Row(1, f"{moved.name} {wording.extent(moved)} in {wording.cases(moved)}")
            for each in moved.movements:
                inside = " (inside the margin)" if each.is_unnoticed else ""
                yield Row(2, f"{each.output}: {each.old} -> {each.new}{inside}", each.case.label)
