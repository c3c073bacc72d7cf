"""Compare the two loaded countries, and find the changes that no case checks."""

import ast
from collections.abc import Collection, Iterator
from typing import Any

from lowtide.checks.review.code_changes import code_changes, edited_formulas, other_files
from lowtide.checks.review.events import ModelChanges, ParameterFile, ValueChange
from lowtide.checks.review.loaded_side import NO_END, LoadedSide, WrittenValue
from lowtide.checks.review.wording import common_start
from lowtide.core.config.text import one_line
from lowtide.core.results.events import Finding
from lowtide.selection.exercised import NEVER_RUN, Exercised, formula_finding
from lowtide.selection.parameters import ChangedParameters, start_as_loaded, value_as_loaded


class ModelComparison:
    """Compares the two loaded models. It is large, so it is dropped before any further run."""

    def __init__(self, old: LoadedSide, new: LoadedSide, ignored: Collection[str]) -> None:
        """Compare the sides. `ignored` has the real paths of the files that git ignores."""
        self._old, self._new = old, new
        files = old.definitions.parameters.keys() | new.definitions.parameters.keys()
        edited = {file for file in files if old.contents.get(file) != new.contents.get(file)}
        self._old_values, self._new_values = old.values_in(edited), new.values_in(edited)
        self._edited_values = [
            key
            for key in {**self._new_values, **self._old_values}
            if len(set(self._texts_at(key))) > 1
        ]
        self._edited_formulas = edited_formulas(old, new)
        self.groups: dict[str, str] = {}
        """For each changed parameter, the name of the edited file that is behind the change."""
        self.changes = self._parameter_changes()
        self.changes.code = list(code_changes(old, new))
        self.changes.code += other_files(old, new, self.changes, ignored)

    def unchecked(self, exercised: Exercised) -> Iterator[Finding]:
        """Yield the changed values that no case reads, and the changed formulas that none runs."""
        for leaf, date in self._edited_values:
            written = self._new_values.get((leaf, date))
            if written is None or written.value.value is None:
                continue
            history = self._new.snapshot.parameters.get(leaf)
            start = start_as_loaded(history, date)
            until = NO_END if written.until == NO_END else start_as_loaded(history, written.until)
            others = self._new.definitions.parameters[written.file][written.parameter]
            names = [written.parameter, *others]
            dates = (each for name in names for each in exercised.dates_read(name))
            is_read = any(start <= each < until for each in dates)
            if not is_read and max(map(exercised.last_read_as_an_index, names)) < start:
                value = one_line(_text(written.value.value), 60)
                text = f"no case reads the value {value} of {leaf} from {date}"
                path, line = self._new.shown(written.file), written.value.line
                yield Finding("value-never-read", path, line, text, leaf, since=date)
        for level, formula in exercised.formulas():
            if level == NEVER_RUN and (formula.variable, formula.start) in self._edited_formulas:
                yield formula_finding(level, formula)

    def _texts_at(self, key: tuple[str, str]) -> tuple[str | None, str | None]:
        """Return what applies on each side: the written value, or else the loaded one."""

        def text_on(side: LoadedSide, values: dict[tuple[str, str], WrittenValue]) -> str | None:
            if key in values:
                value = values[key].value.value
            else:
                value = _from_repr(value_as_loaded(side.snapshot.parameters.get(key[0]), key[1]))
            return None if value is None else _text(value)

        return text_on(self._old, self._old_values), text_on(self._new, self._new_values)

    def _parameter_changes(self) -> ModelChanges:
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
        return ModelChanges(list(files.values()), sorted(derived))

    def _changed_once_loaded(self) -> set[str]:
        changed = ChangedParameters(self._old.snapshot.parameters, self._new.snapshot.parameters)
        names = {name.partition("[")[0] for name in filter(changed.has_other_values, changed.names)}
        return names & self._new.definitions.written_parameters()


def _from_repr(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def _text(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_text, value))}]"
    if type(value) in (int, float):
        may_be_a_year = 1900 <= value <= 2100
        return (str(value) if may_be_a_year else f"{round(value, 9):,}").removesuffix(".0")
    return str(value).lower() if type(value) is bool else str(value)
