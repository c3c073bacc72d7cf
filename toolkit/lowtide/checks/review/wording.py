"""How the parts of a review are worded, in whichever report."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from typing import Any

from lowtide.checks.review.events import (
    CodeChange,
    ParameterFile,
    Reviewed,
    TriedMutant,
    ValueChange,
)
from lowtide.checks.review.whole import MovedVariable
from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line, shared_start, some_of
from lowtide.core.report.calculation_text import change, cut
from lowtide.core.results.events import Finding
from lowtide.core.results.model import CasePlace

_PARAMETER = "parameter "
_HEADINGS = {
    "variable": "Variables {}",
    "formula": "Formulas {}",
    "function": "Functions {}",
    "constant": "Functions that use an {} constant",
    "file": "Other files {}",
}
_LONGEST_SERIES = 4


def against(review: Reviewed) -> str:
    return review.revision + (f", the merge base with {review.branch}" if review.branch else "")


def outcomes(review: Reviewed) -> str:
    broken, ran = len(review.broken), f"the {counted(review.ran, 'case')} that ran"
    parts = [f"{counted(broken, 'new failure') if broken else 'No new failure'} in {ran}."]
    if not review.ran:
        parts = ["No case ran."]
    if review.skipped:
        parts.append(f"Skipped, since nothing that they use has changed: {review.skipped:,}.")
    if review.newly_passing:
        parts.append(f"Newly passing: {len(review.newly_passing):,}.")
    if review.still_failing:
        parts.append(f"Failing before too: {len(review.still_failing):,}.")
    return " ".join(parts)


def own_cases(review: Reviewed) -> dict[str, list[CasePlace]]:
    """Return the new and edited cases that pass, by what they do without the change."""
    lists = {
        "fail{s} without the change": review.fail_without,
        "pass{es} without it too": review.pass_without,
        "cannot run without it, for naming something new": review.cannot_run_without,
    }
    titles: dict[str, list[CasePlace]] = {}
    for text, found in (pair for pair in lists.items() if pair[1]):
        text = text.format(s="s" * (len(found) == 1), es="es" * (len(found) == 1))
        titles[f"{len(found):,} {text if titles else text.replace(' it', ' the change')}"] = found
    return titles


def what_own_cases_show(review: Reviewed) -> str:
    if found := own_cases(review):
        total = sum(map(len, found.values()))
        passing = counted(total, "new or edited case") + (
            " that passes" if total == 1 else " that pass"
        )
        return f"Of {passing}, {', and '.join(found)}."
    return "The change adds or edits no case that passes." if review.model.has_changed else ""


def same_model(review: Reviewed) -> str:
    sizes = (
        counted(review.model.parameters, "parameter"),
        counted(review.model.variables, "variable"),
    )
    return f"The model's {' and '.join(sizes)}, and its other files, are the same on both sides."


def what_is_checked(review: Reviewed) -> str:
    """Say what was looked at for the findings, with how much of it had none."""
    missed = Counter(each.rule for each in review.unchecked)
    values, formulas = review.changed_values, review.changed_formulas
    weaker = len({(x.path, x.line) for x in review.weakened if x.rule != "case-deleted"})
    parts = [
        text.format(f"{count:,} of {counted(total, noun)}")
        for text, count, total, noun in (
            ("cases read {}", values - missed["value-never-read"], values, "changed value"),
            ("cases run {}", formulas - missed["never-run"], formulas, "changed formula"),
            ("{} became weaker", weaker, review.edited_cases, "edited case"),
        )
        if total
    ]
    return f"{'; '.join(parts).capitalize()}." if parts else ""


def what_was_compared(review: Reviewed) -> str:
    moved = len({each.case for each in review.movements})
    compared = f"the {counted(review.compared, 'case')} that ran on both sides"
    if moved:
        parts = [f"{counted(len(review.movements), 'output')} moved, in {moved:,} of {compared}."]
    elif review.compared:
        parts = [f"No value moved in {compared}."]
    else:
        parts = ["No case gave a value on both sides, so none was compared."]
    if review.unaffected:
        parts.append(
            f"Not compared, since nothing that they use has changed: {review.unaffected:,}."
        )
    if review.uncompared:
        parts.append(f"Not compared, since one side gave no value: {review.uncompared:,}.")
    return " ".join(parts)


def causes(names: Sequence[str]) -> str:
    parameters = [name.removeprefix(_PARAMETER) for name in names if name.startswith(_PARAMETER)]
    others = [name for name in names if not name.startswith(_PARAMETER)]
    if len(parameters) > 1:
        # Siblings often change together, and their common start is long.
        start = f"{common_start(parameters)}.".lstrip(".")
        ends = some_of([name.removeprefix(start) for name in parameters])
        return some_of(
            [f"parameters {start}{{{ends}}}" if start else f"parameters {ends}", *others]
        )
    return some_of(list(names)) if names else "not traced"


def common_start(names: Sequence[str]) -> str:
    """Return the dotted name that all these names start with."""
    return ".".join(shared_start(name.partition("[")[0].split(".") for name in names))


def shared_by_parameters(review: Reviewed) -> str:
    """Return the start of all the changed parameters' names, if it is long enough to leave out."""
    start = common_start([file.name.rpartition(".")[0] for file in review.model.files])
    return start if start.count(".") > 1 else ""


def histories(file: ParameterFile) -> Iterator[tuple[str, str, str, str]]:
    """Yield a row for each leaf: its name in the file, its dates, and its old and new values."""
    for name, group in groupby(file.values, lambda value: within(file, value)):
        changes = list(group)
        old, new = zip(*map(values, changes), strict=True)
        dates = [each.date + (" once loaded" if each.is_as_loaded else "") for each in changes]
        yield name, _series(dates), _series(old[:1] if len(set(old)) == 1 else old), _series(new)


def findings(found: Sequence[Finding]) -> Iterator[tuple[str, str]]:
    """Yield the text and the place of each finding. The unread values of a file make one."""
    for (rule, _), group in groupby(found, lambda each: (each.rule, each.path)):
        alike = list(group)
        if rule == "value-never-read" and len(alike) > 1:
            name, dates = (
                common_start([x.name or "" for x in alike]),
                sorted({x.since for x in alike}),
            )
            names = dict.fromkeys(x.name or "" for x in alike)
            parts = _series([each.removeprefix(name).lstrip(".") for each in names])
            which = f" ({parts})" if len(names) > 1 else ""
            text = f"no case reads {len(alike):,} values of {name}{which} from {_series(dates)}"
            yield text, place(alike[0])
        else:
            yield from ((each.message, place(each)) for each in alike)


def _series(texts: Sequence[str]) -> str:
    shown = texts if len(texts) <= _LONGEST_SERIES else [*texts[:2], "...", texts[-1]]
    return "; ".join(one_line(text, 200) for text in shown)


def within(file: ParameterFile, value: ValueChange) -> str:
    """Return the part of a parameter's name that tells it from the others of its file."""
    return value.parameter.removeprefix(file.name).lstrip(".")


def values(value: ValueChange | CodeChange) -> tuple[str, str]:
    """Return the old value and the new. Of two lists, only the items that differ."""
    if value.old and value.new and value.old[0] == value.new[0] == "[":
        old, new = (text[1:-1].split(", ") for text in (value.old, value.new))
        went, came = [x for x in old if x not in new], [x for x in new if x not in old]
        if (went or came) and len(went) < len(old):
            return f"[{', '.join(['...', *went])}]", f"[{', '.join(['...', *came])}]"
    return value.old or "(none)", value.new or "(none)"


def value_line(file: ParameterFile, value: ValueChange, *, in_full: bool = False) -> str:
    old, new = values(value) if in_full else map(cut, values(value))
    once_loaded = ", once loaded" if value.is_as_loaded else ""
    return f"{within(file, value)} from {value.date}{once_loaded}: {old} -> {new}".lstrip()


def uprates(file: ParameterFile) -> str:
    return f"uprates {counted(len(file.uprates), 'parameter')}" if file.uprates else ""


def derived(names: Sequence[str]) -> str:
    return f"Other values once loaded, through code or metadata: {some_of(list(names))}."


def code_lines(changes: Sequence[CodeChange], most: int) -> list[str]:
    names: dict[tuple[str, str], list[str]] = {}
    for each in (x for x in changes if x.what != "attribute"):
        names.setdefault((each.what, each.how), []).append(each.name)
    attributes = [f"{x.name}: {' -> '.join(values(x))}" for x in changes if x.what == "attribute"]
    more = [f"and {len(attributes) - most:,} more attributes"] if len(attributes) > most else []
    return [*attributes[:most], *more] + [
        f"{_HEADINGS[what].format(how)}: {some_of(listed, most)}"
        for (what, how), listed in names.items()
    ]


def extent(moved: MovedVariable) -> str:
    if moved.extent is None:
        return ""
    low, high = map(_amount, moved.extent)
    return low if low == high else f"{low} to {high}"


def size_of(moved: MovedVariable) -> str:
    """Give both values if there is one movement, and else the range of the changes."""
    return (
        example(moved)
        if len(moved.movements) == 1 or not extent(moved)
        else f"{extent(moved)} (as in {example(moved)})"
    )


def cases(moved: MovedVariable) -> str:
    inside = f" ({moved.unnoticed:,} inside the margin)" if moved.unnoticed else ""
    return counted(moved.cases, "case") + inside


def example(moved: MovedVariable) -> str:
    return change(moved.example.old, moved.example.new)


def place(finding: Finding) -> str:
    return f"{finding.path}:{finding.line}"


def _amount(step: float) -> str:
    return f"{step:+,.2f}".removesuffix(".00") if abs(step) >= 1 else f"{step:+.2g}"


def value_text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(value_text, value))}]"
    if type(value) in (int, float):
        may_be_a_year = 1900 <= value <= 2100
        return (str(value) if may_be_a_year else f"{round(value, 9):,}").removesuffix(".0")
    return str(value).lower() if type(value) is bool else str(value)


def what_mutants_show(review: Reviewed) -> str:
    counts = Counter(each.outcome for each in review.mutants if each.outcome != "not reached")
    if not counts:
        return ""
    parts = [f"{counts['noticed']:,} noticed", f"{counts['survived']:,} survived"]
    parts += [f"{counts['not tried']:,} not tried in the time"] if counts["not tried"] else []
    doubtful = [each for each in review.mutants if each.outcome == "survived" and not each.example]
    is_searched = all(each.was_searched_fully for each in doubtful)
    ending = ", which may be harmless." if is_searched else " before --mutation-time ran out."
    more = f" No case was found for {counted(len(doubtful), 'survivor')}{ending}"
    total = counted(counts.total(), "wrong version")
    cases = ", tried on the cases that pass" if review.broken or review.still_failing else ""
    return f"Of {total} of the change{cases}: {', '.join(parts)}.{more if doubtful else ''}"


def leading_survivors(review: Reviewed) -> list[TriedMutant]:
    """Return the survivors that have a witness: one for each line, and each file's by turns."""
    files: dict[str, dict[int, TriedMutant]] = {}
    for each in (x for x in review.mutants if x.outcome == "survived" and x.example):
        files.setdefault(each.path, {}).setdefault(each.line, each)
    turns = zip_longest(*(lines.values() for lines in files.values()))
    return [each for turn in turns for each in turn if each]


def survivor_line(mutant: TriedMutant) -> str:
    return f"No case would notice {mutant.what}."


def witness_line(mutant: TriedMutant) -> str:
    return f"This one would: {mutant.witness} ({mutant.file})"
