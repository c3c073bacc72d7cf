"""Compare the two loaded countries: their parameters, their variables and their code."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowtide.checks.review.events import CodeChange, ModelChanges, ParameterFile, ValueChange
from lowtide.checks.review.wording import common_start
from lowtide.core.plan.batch import Layout
from lowtide.core.plan.findings import Finding
from lowtide.core.plan.parameter_files import DatedValue, dated_values
from lowtide.core.protocol import messages
from lowtide.selection import dependencies as d
from lowtide.selection.exercised import NEVER_RUN, Exercised, formula_finding
from lowtide.selection.files import ProjectFiles
from lowtide.selection.messages import INVENTORY, SNAPSHOT, DefinedFormula, Inventory, Snapshot
from lowtide.selection.parameters import ChangedParameters, start_as_loaded, value_as_loaded

_NO_END = "9999"


@dataclass(frozen=True)
class _Written:
    file: str
    parameter: str
    value: DatedValue
    until: str
    """The date of the next value in the file."""


class LoadedSide:
    """The snapshot that a run left in its scratch folder."""

    def __init__(self, scratch: Path, layout: Layout) -> None:
        snapshot, inventory = (
            messages.decode((scratch / name).read_bytes()) for name in (SNAPSHOT, INVENTORY)
        )
        assert isinstance(snapshot, Snapshot)
        assert isinstance(inventory, Inventory)
        self.snapshot, self.definitions, self._layout = snapshot, snapshot.definitions, layout
        self.contents = inventory.files
        self._files = ProjectFiles(inventory.folder, inventory.packages)

    def shown(self, file: str) -> str:
        """Return the name that reports give a file."""
        name = self._layout.name(Path(self._files.path(file)))
        return file if os.path.isabs(name) else name

    def values_in(self, files: set[str]) -> dict[tuple[str, str], _Written]:
        """Return the values that these files hold, by the name of their leaf and their date."""
        found = {}
        for file in sorted(files & self.definitions.parameters.keys()):
            # The shortest name is the file's own, and the others are of the engine's copies.
            names = sorted(self.definitions.parameters[file], key=len)
            histories: dict[tuple[tuple[str, ...], str], list[DatedValue]] = {}
            for value in dated_values(Path(self._files.path(file))):
                histories.setdefault((value.keys, value.part), []).append(value)
            for (_, part), values in histories.items():
                if name := next((name for name in names if values[0].belongs_to(name)), None):
                    values.sort(key=lambda value: value.date)
                    ends = [*(value.date for value in values[1:]), _NO_END]
                    for value, until in zip(values, ends, strict=True):
                        found[name + part, value.date] = _Written(file, name, value, until)
        return found

    def formulas(self) -> dict[tuple[str, str], tuple[str, DefinedFormula]]:
        """Return a digest of each formula, by its variable and the date from which it applies."""
        digests = self.snapshot.digests
        return {
            (each.variable, each.start): (
                digests.get(each.function, "") + digests.get(d.CONSTANTS_OF + each.function, "")
                or each.key,
                each,
            )
            for each in self.definitions.formulas
        }


class ModelComparison:
    """It holds both snapshots, which are large, so it is dropped before any further run."""

    def __init__(self, old: LoadedSide, new: LoadedSide) -> None:
        self._old, self._new = old, new
        files = old.definitions.parameters.keys() | new.definitions.parameters.keys()
        edited = {file for file in files if old.contents.get(file) != new.contents.get(file)}
        self._old_values, self._new_values = old.values_in(edited), new.values_in(edited)
        self._edited_values = [
            key
            for key in {**self._new_values, **self._old_values}
            if len(set(self._texts_at(key))) > 1
        ]
        self._old_formulas, self._new_formulas = old.formulas(), new.formulas()
        self._edited_formulas = {
            key: formula
            for key, (digest, formula) in self._new_formulas.items()
            if self._old_formulas.get(key, ("",))[0] != digest
        }
        self.groups: dict[str, str] = {}
        """For each changed parameter, the name of the edited file that is behind the change."""
        self.changes = self._changes()

    def unchecked(self, exercised: Exercised) -> Iterator[Finding]:
        """Yield the changed values that no case reads, and the changed formulas that none runs."""
        for leaf, date in self._edited_values:
            written = self._new_values.get((leaf, date))
            if written is None or written.value.value is None:
                continue
            start = start_as_loaded(self._new.snapshot.parameters.get(leaf), date)
            others = self._new.definitions.parameters[written.file][written.parameter]
            names = [written.parameter, *others]
            dates = (each for name in names for each in exercised.dates_read(name))
            is_read = any(start <= each < written.until for each in dates)
            if not is_read and max(map(exercised.last_read_as_an_index, names)) < start:
                text = f"no case reads the value {_text(written.value.value)} of {leaf} from {date}"
                path, line = self._new.shown(written.file), written.value.line
                yield Finding("value-never-read", path, line, text, leaf, since=date)
        for level, formula in exercised.formulas():
            if level == NEVER_RUN and (formula.variable, formula.start) in self._edited_formulas:
                yield formula_finding(level, formula)

    def _texts_at(self, key: tuple[str, str]) -> tuple[str | None, str | None]:
        """Return what applies on each side: the written value, or else the loaded one."""

        def text_on(side: LoadedSide, values: dict[tuple[str, str], _Written]) -> str | None:
            if key in values:
                value = values[key].value.value
            else:
                value = _from_repr(value_as_loaded(side.snapshot.parameters.get(key[0]), key[1]))
            return None if value is None else _text(value)

        return text_on(self._old, self._old_values), text_on(self._new, self._new_values)

    def _changes(self) -> ModelChanges:
        by_file: dict[str, list[ValueChange]] = {}
        owners: dict[str, str] = {}
        for key in self._edited_values:
            side = self._new if key in self._new_values else self._old
            written = self._new_values.get(key) or self._old_values[key]
            old, new = self._texts_at(key)
            path = owners[written.parameter] = side.shown(written.file)
            by_file.setdefault(path, []).append(ValueChange(*key, old, new, written.value.line))
        files = {}
        for path, values in by_file.items():
            order = {each.parameter: position for position, each in enumerate(values)}
            values.sort(key=lambda each: (order[each.parameter], each.date))
            files[path] = ParameterFile(path, common_start(list(order)), values)
        self.groups = {name: files[path].name for name, path in owners.items()}
        for names_in_a_file in self._new.definitions.parameters.values():
            for name in names_in_a_file.keys() & owners.keys():
                self.groups |= dict.fromkeys(names_in_a_file[name], self.groups[name])
        derived = self._changed_once_loaded() - self.groups.keys()
        pending = list(owners.items())
        while pending:
            index, path = pending.pop()
            for name in derived.intersection(self._new.definitions.uprates.get(index, ())):
                derived.remove(name)
                files[path].uprates.append(name)
                self.groups[name] = files[path].name
                pending.append((name, path))
        return ModelChanges(list(files.values()), sorted(derived), list(self._code_changes()))

    def _changed_once_loaded(self) -> set[str]:
        changed = ChangedParameters(self._old.snapshot.parameters, self._new.snapshot.parameters)
        names = {name.partition("[")[0] for name in filter(changed.has_other_values, changed.names)}
        return names & self._new.definitions.written_parameters()

    def _code_changes(self) -> Iterator[CodeChange]:
        old, new = self._old.snapshot, self._new.snapshot
        places = {x.variable: (self._new.shown(x.file), x.line) for x in new.definitions.formulas}
        came_or_went, edited = set(), {variable for variable, _ in self._edited_formulas}
        for key, how in _differences(old, new, d.VARIABLE):
            name = key.removeprefix(d.VARIABLE)
            if how != "edited":
                came_or_went.add(name)
            if how != "edited" or name not in edited:
                yield CodeChange("variable", name, how, *places.get(name, ("", 0)))
        for (name, start), formula in self._edited_formulas.items():
            if name not in came_or_went:
                how = "edited" if (name, start) in self._old_formulas else "added"
                path = self._new.shown(formula.file)
                yield CodeChange("formula", _dated(name, start), how, path, formula.line)
        for name, start in sorted(self._old_formulas.keys() - self._new_formulas.keys()):
            if name not in came_or_went:
                yield CodeChange("formula", _dated(name, start), "removed")
        formulas = {each.function for x in (old, new) for each in x.definitions.formulas}
        for key, how in _differences(old, new, d.FUNCTION):
            file, _, name = key.removeprefix(d.FUNCTION).rpartition(":")
            is_a_test = "tests" in file.split("/") or os.path.basename(file).startswith("test_")
            # A function that came or went shows in the formula that calls it.
            if how == "edited" and key not in formulas and name != d.MODULE and not is_a_test:
                yield CodeChange("function", name, how, self._new.shown(file))


def _differences(old: Snapshot, new: Snapshot, prefix: str) -> Iterator[tuple[str, str]]:
    for key in sorted(x for x in old.digests.keys() | new.digests.keys() if x.startswith(prefix)):
        before, now = old.digests.get(key), new.digests.get(key)
        if before != now:
            yield key, "added" if before is None else "removed" if now is None else "edited"


def _dated(variable: str, start: str) -> str:
    return f"{variable} from {start}" if start else variable


def _from_repr(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if type(value) in (int, float):
        # With no separator in a number that may be a year.
        return (f"{round(value, 9):,}" if not 1900 <= value <= 2100 else str(value)).removesuffix(
            ".0"
        )
    return str(value).lower() if type(value) is bool else str(value)
