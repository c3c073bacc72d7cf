"""How the parts of a review are worded, in whichever report."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby

from lowtide.checks.review.events import CodeChange, ParameterFile, Reviewed, ValueChange
from lowtide.checks.review.whole import MovedVariable
from lowtide.core.config.quantities import counted
from lowtide.core.config.text import one_line, shared_start, some_of
from lowtide.core.report.calculation_text import change, cut
from lowtide.core.results.events import Finding

_PARAMETER = "parameter "
_HEADINGS = {
    "variable": "Variables {}",
    "formula": "Formulas {}",
    "function": "Functions {}",
    "constant": "Functions that use an {} constant",
    "file": "Other files {}",
}
_LONGEST_SERIES = 4
_LONG_PATH = re.compile(r"(?:[\w.-]+/){2,}([\w.-]+/[\w.-]+)")
_LONG_NAME = re.compile(r"\b(?:[a-z_]\w*\.){2,}((?:\w+\.){2}\w+)")


def outcomes(review: Reviewed) -> str:
    broken = len(review.broken)
    parts = [f"{counted(broken, 'new failure')}." if broken else "No new failure."]
    if review.newly_passing:
        parts.append(f"Newly passing: {len(review.newly_passing):,}.")
    if review.still_failing:
        parts.append(f"Failing before too: {len(review.still_failing):,}.")
    return " ".join(parts)


def what_was_compared(review: Reviewed) -> str:
    moved = len({each.case for each in review.movements})
    compared = f"the {counted(review.compared, 'case')} that ran on both sides"
    if moved:
        parts = [f"{counted(len(review.movements), 'output')} moved, in {moved:,} of {compared}."]
    elif review.compared:
        parts = [f"No value moved in {compared}."]
    else:
        parts = ["No case had to run on both sides."]
    if review.unaffected:
        parts.append(f"The change cannot affect {counted(review.unaffected, 'other case')}.")
    if review.uncompared:
        others = counted(review.uncompared, "case")
        parts.append(f"{others} could not be compared (new, with other inputs, or with no values).")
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


def for_a_screen(text: str) -> str:
    """Cut the start off each long dotted name and path, since its end says most."""
    return one_line(_LONG_PATH.sub(r".../\1", _LONG_NAME.sub(r"...\1", text)), 400)


def histories(file: ParameterFile) -> Iterator[tuple[str, str, str, str]]:
    """Yield a row for each leaf: its name in the file, its dates, and its old and new values."""
    for name, group in groupby(file.values, lambda value: within(file, value)):
        changes = list(group)
        old, new = zip(*map(values, changes), strict=True)
        dates = [each.date for each in changes]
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
            text = f"no case reads {len(alike):,} values of {name} from {_series(dates)}"
            yield text, place(alike[0])
        else:
            yield from ((each.message, place(each)) for each in alike)


def _series(texts: Sequence[str]) -> str:
    shown = texts if len(texts) <= _LONGEST_SERIES else [*texts[:2], "...", texts[-1]]
    return "; ".join(one_line(text, 200) for text in shown)


def within(file: ParameterFile, value: ValueChange) -> str:
    """Return the part of a parameter's name that tells it from the others of its file."""
    return value.parameter.removeprefix(file.name).lstrip(".")


def values(value: ValueChange) -> tuple[str, str]:
    """Return the old value and the new. Of two lists, only the items that differ."""
    if value.old and value.new and value.old[0] == value.new[0] == "[":
        old, new = (text[1:-1].split(", ") for text in (value.old, value.new))
        went, came = [x for x in old if x not in new], [x for x in new if x not in old]
        if (went or came) and len(went) < len(old):
            return f"[{', '.join(['...', *went])}]", f"[{', '.join(['...', *came])}]"
    return value.old or "(none)", value.new or "(none)"


def value_line(file: ParameterFile, value: ValueChange, *, in_full: bool = False) -> str:
    old, new = values(value) if in_full else map(cut, values(value))
    return f"{within(file, value)} from {value.date}: {old} -> {new}".lstrip()


def uprates(file: ParameterFile) -> str:
    return f"uprates {counted(len(file.uprates), 'parameter')}" if file.uprates else ""


def derived(names: Sequence[str]) -> str:
    return f"Other values once loaded, through code or metadata: {some_of(list(names))}."


def code_lines(changes: Sequence[CodeChange], most: int) -> list[str]:
    names: dict[tuple[str, str], list[str]] = {}
    for each in changes:
        names.setdefault((each.what, each.how), []).append(each.name)
    return [
        f"{_HEADINGS[what].format(how)}: {some_of(listed, most)}"
        for (what, how), listed in names.items()
    ]


def extent(moved: MovedVariable) -> str:
    if moved.extent is None:
        return ""
    low, high = map(_amount, moved.extent)
    return low if low == high else f"{low} to {high}"


def cases(moved: MovedVariable) -> str:
    inside = f" ({moved.unnoticed:,} inside the margin)" if moved.unnoticed else ""
    return counted(moved.cases, "case") + inside


def example(moved: MovedVariable) -> str:
    return change(moved.example.old, moved.example.new)


def place(finding: Finding) -> str:
    return f"{finding.path}:{finding.line}"


def _amount(step: float) -> str:
    return f"{step:+,.2f}".removesuffix(".00") if abs(step) >= 1 else f"{step:+.2g}"
