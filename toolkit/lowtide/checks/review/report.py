"""The answer of `lowtide review`, in three lengths: a screen, a pull request and a page."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from lowtide.checks.review import wording
from lowtide.checks.review.events import (
    Breakage,
    ModelChanges,
    ParameterFile,
    Reviewed,
    TriedMutant,
)
from lowtide.checks.review.whole import by_cause, join
from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Heading, Row, Table, Text, Tree
from lowtide.core.results.events import Finding, Problem
from lowtide.core.results.model import Results

T = TypeVar("T")
_OF_A_MUTANT = ("path", "line", "name", "what", "outcome")
_LISTS_OF_CASES = (
    *("newly_passing", "still_failing", "fail_without", "pass_without", "cannot_run_without"),
)
_NOTHING_TO_CHECK = "No value, formula or case was edited, so none was looked at for this."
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
        review.unchecked, review.changed_values, review.changed_formulas = [], 0, 0
        review.mutants = []
        review.notes.append("This is one shard. Only `lowtide report` can say what no case checks.")
    examples = _name_the_examples(review)
    failing = list(map(_as_a_finding, review.broken))
    leading = wording.leading_survivors(review)
    others = [x for x in review.mutants if x.outcome == "survived" and x not in leading]
    warned = [
        *map(_of_a_survivor, leading),
        *review.unchecked,
        *review.weakened,
        *map(_of_a_survivor, others),
    ]
    data = msgspec.to_builtins(review)
    return Answer(
        list(_summary(review)),
        list(_page(review)),
        findings=[*failing, *warned],
        failing=() if review.all_must_pass else failing,
        files=examples,
        data={"review": _with_named_cases(data)},
        forgives_failures=not review.all_must_pass,
        # The time and the peak are of today's run alone, and would mislead as those of the command.
        omits=frozenset({"costs", "totals", "partial run"}),
        screen=list(screen(review)),
        warned=warned,
    )


def _name_the_examples(review: Reviewed) -> dict[str, str]:
    """Give each example a file, and each value that no case reads the example that would."""
    files: dict[str, str] = {}
    unread = {(each.path, each.line): position for position, each in enumerate(review.unchecked)}
    for each in [*wording.leading_survivors(review), *review.mutants]:
        position = unread.pop((each.path, each.line), None) if each.example else None
        if each.example and not each.file and (each.outcome == "survived" or position is not None):
            stem = "examples/" + re.sub(r"\W", "_", Path(each.path).stem)
            names = (f"{stem}{f'-{n}' * (n > 1)}.yaml" for n in itertools.count(1))
            each.file = next(name for name in names if name not in files)
            files[each.file] = each.example
        if position is not None and each.outcome == "not reached":
            found = review.unchecked[position]
            text = f"{found.message}. {wording.witness_line(each)}"
            review.unchecked[position] = replace(found, message=text, example=each.example)
    return files


def _of_a_survivor(mutant: TriedMutant) -> Finding:
    lines = [
        wording.survivor_line(mutant),
        *([wording.witness_line(mutant)] if mutant.example else []),
    ]
    return Finding(
        "mutant-survives", mutant.path, mutant.line, " ".join(lines), mutant.name, mutant.example
    )


def _as_a_finding(broken: Breakage) -> Finding:
    because = f" Cause: {wording.causes(broken.causes)}." if broken.causes else ""
    text = one_line("; ".join(broken.failure), 1000) + because
    return Finding("newly-fails", broken.case.path, broken.case.line, text, case=broken.case.name)


def _with_named_cases(data: dict[str, Any]) -> dict[str, Any]:
    """Write each case as an object, and leave out what only the journal needs."""
    fields = ("path", "line", "name")
    public = {x: data[x] for x in data if x not in ("event", "at", "unchecked", "weakened")}
    public["mutants"] = [
        {key: x[key] for key in _OF_A_MUTANT}
        for x in data["mutants"]
        if x["outcome"] != "not reached"
    ]
    for name in _LISTS_OF_CASES:
        public[name] = [dict(zip(fields, case, strict=True)) for case in data[name]]
    for name in ("broken", "movements"):
        public[name] = [x | {"case": dict(zip(fields, x["case"], strict=True))} for x in data[name]]
    return public


def _first(items: Sequence[T], most: int, noun: str) -> tuple[Sequence[T], str]:
    """Return the first few items, and a sentence on the rest if there are any."""
    rest = len(items) - most
    return items[:most], f"report.html has {counted(rest, 'more ' + noun)}." if rest > 0 else ""


def screen(review: Reviewed) -> Iterator[Block]:
    start = wording.shared_by_parameters(review)

    def short(line: str) -> str:
        # Only what all the names share is left out, and the heading of the model's changes has it.
        return one_line(line.replace(f"{start}.", "...") if start else line, 400)

    def indented(lines: Sequence[str], most: int) -> Iterator[Block]:
        shown = lines if len(lines) <= most else lines[: most - 1]
        yield from (Text(f"  {short(line)}") for line in shown)
        if len(shown) < len(lines):
            yield Text(f"  and {len(lines) - len(shown):,} more")

    yield Text(f"Against {wording.against(review)}: {wording.outcomes(review)}", _tone(review))
    for broken in review.broken[:2]:
        cause = [f"cause: {wording.causes(broken.causes)}"] if broken.causes else []
        yield Text(f"  {one_line(broken.case.label, 400)}")
        yield from (Text(f"    {short(line)}") for line in (*broken.failure[:1], *cause))
    if len(review.broken) > 2:
        yield Text(f"  and {len(review.broken) - 2:,} more")
    yield from _texts(wording.what_own_cases_show(review))
    model = []
    for file in review.model.files:
        more = f" and {len(file.values) - 1:,} more" if len(file.values) > 1 else ""
        latest = max(file.values, key=lambda value: (not value.is_as_loaded, value.date))
        line = f"{file.name} {wording.value_line(file, latest)}{more}"
        model.append(", which ".join(filter(None, [line, wording.uprates(file)])))
        # Nobody who reads the diff can see this one.
        loaded = [value for value in file.values if value.is_as_loaded and not latest.is_as_loaded]
        model += [f"{file.name} {wording.value_line(file, value)}" for value in loaded[:1]]
    others = [wording.derived(review.model.derived)] if review.model.derived else []
    others += wording.code_lines(review.model.code, 3)
    under = f", with parameters under {start}" if start else ""
    yield Text(f"Changed in the model{under}:" if model or others else wording.same_model(review))
    yield from indented(model, 4)
    yield from indented(others, 4)
    yield Text(wording.what_was_compared(review))
    moved = [
        f"{each.name} {wording.size_of(each)} in {wording.cases(each)}: " + wording.causes(causes)
        for causes, variables in by_cause(review.movements)
        for each in variables
    ]
    yield from indented(moved, 4)
    findings = [*review.unchecked, *review.weakened]
    counts = Counter(each.rule for each in findings)
    yield from _texts(wording.what_is_checked(review))
    if findings:
        yield Text(f"Checked by nobody: {', '.join(f'{n:,} {x}' for x, n in counts.items())}")
    # Only its place tells one weakened case from the next.
    lines = [f"{os.path.basename(wording.place(x))}: {x.message}" for x in review.weakened]
    lines += [text for text, _ in wording.findings(review.unchecked)]
    yield from indented(lines, 4)
    yield from _texts(wording.what_mutants_show(review))
    shown, rest = _first(wording.leading_survivors(review), 4, "line")
    for each in shown:
        yield Text(
            f"{one_line(os.path.basename(each.path))}:{each.line}  {wording.survivor_line(each)}"
        )
        yield Text(f"  {one_line(wording.witness_line(each), 400)}")
    yield from _texts(rest)
    yield from map(Text, review.notes)


def _summary(review: Reviewed) -> Iterator[Block]:
    yield from map(Text, review.notes)
    yield Heading(f"What broke since {wording.against(review)}")
    yield Text(wording.outcomes(review), _tone(review))
    shown, rest = _first(review.broken, 5, "new failure")
    for broken in shown:
        yield Text(title_of(broken))
        yield Tree([*(Row(0, line) for line in broken.failure[:5]), *broken.rows])
    yield from _texts(rest, wording.what_own_cases_show(review))
    yield from _model(review)
    yield from _results(review)
    yield Heading("What nobody checks")
    findings, rest = _first(
        list(wording.findings([*review.weakened, *review.unchecked])), 25, "finding"
    )
    yield Text(wording.what_is_checked(review) or _NOTHING_TO_CHECK)
    if findings:
        yield Table(["Finding", "Where"], findings)
    yield from _texts(rest, wording.what_mutants_show(review))
    survivors, rest = _first(wording.leading_survivors(review), 25, "line")
    if survivors:
        yield Tree([row for each in survivors for row in _survivor_rows(each)])
    yield from _texts(rest)


def _model(review: Reviewed) -> Iterator[Block]:
    model = review.model
    yield Heading("What changed in the model")
    files, other_files = _first(model.files, 25, "file")
    if files:
        yield from parameter_table(files)
    yield from _texts(other_files, wording.derived(model.derived) if model.derived else "")
    yield from _texts(*wording.code_lines(model.code, 12))
    if not model.has_changed:
        yield Text(wording.same_model(review))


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
        f"What broke since {wording.against(review)}": (
            f"{wording.outcomes(review)} {wording.what_own_cases_show(review)}".strip(),
            _outcome_rows(review),
        ),
        "What changed in the model": (
            "" if review.model.has_changed else wording.same_model(review),
            _model_rows(review.model),
        ),
        "What that did to results": (wording.what_was_compared(review), _result_rows(review)),
        "What nobody checks": (
            wording.what_is_checked(review) or _NOTHING_TO_CHECK,
            (Row(0, f"{each.rule}: {each.message}", wording.place(each)) for each in findings),
        ),
    }
    if lead := wording.what_mutants_show(review):
        leading = wording.leading_survivors(review)
        others = [x for x in review.mutants if x.outcome == "survived" and x not in leading]
        survivors = (row for each in (*leading, *others) for row in _survivor_rows(each))
        sections["Mistakes that no case would notice"] = lead, survivors
    for title, (lead, found) in sections.items():
        rows = list(found)
        yield Heading(title)
        yield from _texts(lead)
        if rows:
            yield Tree(rows)
    if review.why_every_case:
        yield Text(f"Every case ran on the old side, because {review.why_every_case}.")


def title_of(broken: Breakage) -> str:
    return broken.case.label + (" (a new case)" if broken.is_new_case else "")


def _survivor_rows(mutant: TriedMutant) -> Iterator[Row]:
    yield Row(0, wording.survivor_line(mutant), f"{mutant.path}:{mutant.line}", is_open=True)
    if mutant.example:
        yield Row(1, wording.witness_line(mutant))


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
    for title, cases in wording.own_cases(review).items():
        yield Row(0, title, is_open=len(cases) <= _FEW)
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
