"""List the variables, formulas, functions and other files that differ between the two sides."""

import os
from collections.abc import Collection, Iterator, Mapping

from lowtide.checks.review.events import CodeChange, ModelChanges
from lowtide.checks.review.loaded_side import LoadedSide
from lowtide.selection import dependencies as d
from lowtide.selection.messages import DefinedFormula


def edited_formulas(old: LoadedSide, new: LoadedSide) -> dict[tuple[str, str], DefinedFormula]:
    """Return the formulas that are new or edited, by their variable and their first date."""
    return {
        key: formula
        for key, (digest, formula) in new.formulas.items()
        if key not in old.formulas or old.formulas[key][0] != digest
    }


def code_changes(old: LoadedSide, new: LoadedSide) -> Iterator[CodeChange]:
    yield from _variables_and_formulas(old, new)
    yield from _helpers(old, new)


def _variables_and_formulas(old: LoadedSide, new: LoadedSide) -> Iterator[CodeChange]:
    formulas = edited_formulas(old, new)
    with_an_edited_formula = {variable for variable, _ in formulas}
    lines = {(each.variable, each.file): each.line for each in new.definitions.formulas}
    came_or_went = set()
    for name, how in _differences(old.snapshot.digests, new.snapshot.digests, d.VARIABLE):
        if how != "edited":
            came_or_went.add(name)
        if how != "edited" or name not in with_an_edited_formula:
            side = old if how == "removed" else new
            file = side.snapshot.variable_files[name]
            line = lines.get((name, file), 0)
            yield CodeChange("variable", name, how, file and side.shown(file), line)
    for (name, start), formula in formulas.items():
        if name not in came_or_went:
            how = "edited" if (name, start) in old.formulas else "added"
            path = new.shown(formula.file)
            yield CodeChange("formula", _dated(name, start), how, path, formula.line)
    for name, start in sorted(old.formulas.keys() - new.formulas.keys()):
        if name not in came_or_went:
            path = old.shown(old.formulas[name, start][1].file)
            yield CodeChange("formula", _dated(name, start), "removed", path)


def _helpers(old: LoadedSide, new: LoadedSide) -> Iterator[CodeChange]:
    """Yield the functions other than formulas that were edited, or whose constants were."""
    before, now = old.snapshot.digests, new.snapshot.digests
    formulas = {each.function for side in (old, new) for each in side.definitions.formulas}
    # A function that came or went shows in the formula that calls it.
    functions = (key for key in before.keys() & now.keys() if key.startswith(d.FUNCTION))
    for key in sorted(set(functions) - formulas):
        file, _, name = key.removeprefix(d.FUNCTION).rpartition(":")
        if name == d.MODULE or _is_a_test(file):
            continue
        if before[key] != now[key]:
            yield CodeChange("function", name, "edited", new.shown(file))
        elif old.snapshot.exact_constants.get(key) != new.snapshot.exact_constants.get(key):
            yield CodeChange("constant", name, "edited", new.shown(file))


def other_files(
    old: LoadedSide, new: LoadedSide, listed: ModelChanges, ignored: Collection[str]
) -> list[CodeChange]:
    """Return the packages' files that differ, although no listed change is in them.

    A table of data or a statement that runs on import can change results as much as a formula.
    """
    accounted_for = listed.paths()
    found = []
    for file, how in _differences(old.contents, new.contents):
        path = (old if how == "removed" else new).shown(file)
        is_ignored = os.path.realpath(new.files.path(file)) in ignored
        if not (path in accounted_for or is_ignored or _is_a_test(file)):
            found.append(CodeChange("file", path, how, path))
    return found


def _differences(
    old: Mapping[str, str], new: Mapping[str, str], prefix: str = ""
) -> Iterator[tuple[str, str]]:
    """Yield each name with this prefix whose digest differs, and how it does."""
    for key in sorted(each for each in old.keys() | new.keys() if each.startswith(prefix)):
        before, now = old.get(key), new.get(key)
        if before != now:
            how = "added" if before is None else "removed" if now is None else "edited"
            yield key.removeprefix(prefix), how


def _is_a_test(file: str) -> bool:
    return "tests" in file.split("/") or os.path.basename(file).startswith("test_")


def _dated(variable: str, start: str) -> str:
    return f"{variable} from {start}" if start else variable
