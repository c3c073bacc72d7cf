"""List the variables, formulas, functions and other files that differ between the two sides."""

import os
from collections.abc import Collection, Iterator, Mapping

from lowtide.checks.review.events import CodeChange, ModelChanges
from lowtide.checks.review.loaded_side import LoadedSide, is_a_test
from lowtide.checks.review.wording import value_text
from lowtide.core.plan.files import changed
from lowtide.selection import dependencies as d
from lowtide.selection.messages import DefinedFormula


def edited_formulas(old: LoadedSide, new: LoadedSide) -> dict[tuple[str, str], DefinedFormula]:
    """Return the formulas that are new or edited, by their variable and their first date."""
    return {
        key: formula
        for key, (digest, formula) in new.formulas.items()
        if key not in old.formulas or old.formulas[key][0] != digest
    }


def code_changes(
    old: LoadedSide, new: LoadedSide, formulas: Mapping[tuple[str, str], DefinedFormula]
) -> Iterator[CodeChange]:
    """Yield what differs in the code. `formulas` are the edited ones."""
    yield from _variables_and_formulas(old, new, formulas)
    yield from _helpers(old, new)


def _variables_and_formulas(
    old: LoadedSide, new: LoadedSide, formulas: Mapping[tuple[str, str], DefinedFormula]
) -> Iterator[CodeChange]:
    before, now = old.snapshot.variables, new.snapshot.variables
    came_or_went = before.keys() ^ now.keys()
    for name in sorted(came_or_went):
        side, how = (new, "added") if name in now else (old, "removed")
        yield CodeChange("variable", name, how, *side.place_of(name))
    for name in sorted(before.keys() & now.keys()):
        settings = before[name].settings, now[name].settings
        for key in changed(*settings):
            texts = (None if (x := each.get(key)) is None else value_text(x) for each in settings)
            yield CodeChange(
                "attribute", f"{name}.{key}", "edited", *new.place_of(name, key), *texts
            )
    for (name, start), formula in formulas.items():
        # The terms of `adds` and `subtracts` are shown as attributes.
        if name not in came_or_went and formula.function:
            how = "edited" if (name, start) in old.formulas else "added"
            path = new.shown(formula.file)
            yield CodeChange("formula", _dated(name, start), how, path, formula.line)
    for name, start in sorted(old.formulas.keys() - new.formulas.keys()):
        if name not in came_or_went and old.formulas[name, start][1].function:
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
        if name == d.MODULE or is_a_test(file):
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
    accounted_for, found = listed.paths(), []
    differences = list(_differences(old.contents, new.contents))
    went = {old.contents[file] for file, how in differences if how == "removed"}
    only_moved = went & {new.contents[file] for file, how in differences if how == "added"}
    # A variable's file that has moved is judged by its variable.
    for name, variable in old.snapshot.variables.items():
        if name in new.snapshot.variables and variable.file not in new.contents:
            accounted_for |= {
                old.shown(variable.file),
                new.shown(new.snapshot.variables[name].file),
            }
    for file, how in differences:
        side = old if how == "removed" else new
        if how != "edited" and side.contents[file] in only_moved:
            continue
        path = side.shown(file)
        is_ignored = os.path.realpath(new.files.path(file)) in ignored
        if not (path in accounted_for or is_ignored or is_a_test(file)):
            found.append(CodeChange("file", path, how, path))
    return found


def _differences(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for name in changed(old, new):
        yield name, "added" if name not in old else "removed" if name not in new else "edited"


def _dated(variable: str, start: str) -> str:
    return f"{variable} from {start}" if start else variable
