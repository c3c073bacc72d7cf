"""Compare the two loaded countries, and find the changes that no case checks."""

from collections.abc import Collection, Iterator

from lowtide.checks.review.code_changes import code_changes, edited_formulas, other_files
from lowtide.checks.review.events import ModelChanges, ParameterFile, ValueChange
from lowtide.checks.review.loaded_side import NO_END, LoadedSide, WrittenValue
from lowtide.checks.review.wording import common_start, value_text
from lowtide.core.config.text import one_line
from lowtide.core.results.events import Finding
from lowtide.selection.exercised import NEVER_RUN, Exercised, formula_finding
from lowtide.selection.parameters import ChangedParameters, dates_in, start_as_loaded

# An index may uprate a parameter for decades to come.
_MOST_DATES_ONCE_LOADED = 10


class ModelComparison:
    """Compares the two loaded models. It is large, so it is dropped before any further run."""

    def __init__(self, old: LoadedSide, new: LoadedSide, ignored: Collection[str]) -> None:
        """Compare the sides. `ignored` has the real paths of the files that git ignores."""
        self._old, self._new = old, new
        files = old.definitions.parameters.keys() | new.definitions.parameters.keys()
        edited = {file for file in files if old.contents.get(file) != new.contents.get(file)}
        self._old_values, self._new_values = old.values_in(edited), new.values_in(edited)
        self._edited_keys = [
            key
            for key in {**self._new_values, **self._old_values}
            if len(set(self._texts_at(key))) > 1
        ]
        written = (self._new_values.get(key) for key in self._edited_keys)
        self.edited_values = [each for each in written if each and each.value.value is not None]
        self.edited_formulas = edited_formulas(old, new)
        self.groups: dict[str, str] = {}
        """For each changed parameter, the name of the edited file that is behind the change."""
        self.changes = self._parameter_changes()
        self.changes.code = list(code_changes(old, new, self.edited_formulas))
        self.changes.parameters = len(new.definitions.written_parameters())
        self.changes.variables = len(new.snapshot.variables)
        self.changes.code += other_files(old, new, self.changes, ignored)

    def unchecked(self, exercised: Exercised) -> Iterator[Finding]:
        """Yield the changed values that no case reads, and the changed formulas that none runs."""
        for written in self.edited_values:
            if not self._new.is_read(written, exercised):
                value, date = one_line(value_text(written.value.value), 60), written.value.date
                text = f"no case reads the value {value} of {written.leaf} from {date}"
                path, line = self._new.shown(written.file), written.value.line
                yield Finding("value-never-read", path, line, text, written.leaf, since=date)
        for level, formula in exercised.formulas():
            if level == NEVER_RUN and (formula.variable, formula.start) in self.edited_formulas:
                yield formula_finding(level, formula)

    def _texts_at(self, key: tuple[str, str]) -> tuple[str | None, str | None]:
        """Return what applies on each side: the written value, or else the loaded one."""

        def text_on(side: LoadedSide, values: dict[tuple[str, str], WrittenValue]) -> str | None:
            if key in values:
                value = values[key].value.value
            else:
                value = side.value_at(*key)
                # Some countries fill in a zero before a parameter's first date.
                if not value and not any(date < key[1] for leaf, date in values if leaf == key[0]):
                    value = None
            return None if value is None else value_text(value)

        return text_on(self._old, self._old_values), text_on(self._new, self._new_values)

    def _changes_once_loaded(self) -> Iterator[tuple[WrittenValue, ValueChange]]:
        """Yield the other dates at which an edited file gives other values, as by less uprating.

        What follows an edited value is left out, since that is sure to differ.
        """
        sides = self._old, self._new
        for leaf in sorted(
            {leaf for leaf, _ in self._old_values} & {leaf for leaf, _ in self._new_values}
        ):
            histories = [side.snapshot.parameters.get(leaf) for side in sides]
            if histories[0] == histories[1]:
                continue
            edited = [key for key in self._edited_keys if key[0] == leaf]
            starts = (start_as_loaded(each, date) for _, date in edited for each in histories)
            end, shown = min(starts, default=NO_END), set(map(self._texts_at, edited))
            dates = sorted({date for each in histories for date in dates_in(each) if date < end})
            written = [
                self._new_values[x] for x in sorted(x for x in self._new_values if x[0] == leaf)
            ]
            found = []
            for date in dates:
                # A backdated or a moved value only repeats a written one.
                if (texts := self._texts_at((leaf, date))) not in shown and len(set(texts)) > 1:
                    shown.add(texts)
                    source = [each for each in written if each.value.date <= date] or written[:1]
                    found.append(
                        (source[-1], ValueChange(leaf, date, *texts, source[-1].value.line, True))
                    )
            yield from found[:_MOST_DATES_ONCE_LOADED]

    def _parameter_changes(self) -> ModelChanges:
        by_file: dict[str, list[ValueChange]] = {}
        owners: dict[str, str] = {}
        for key in self._edited_keys:
            side = self._new if key in self._new_values else self._old
            written = self._new_values.get(key) or self._old_values[key]
            old, new = self._texts_at(key)
            path = owners[written.parameter] = side.shown(written.file)
            by_file.setdefault(path, []).append(ValueChange(*key, old, new, written.value.line))
        for written, change in self._changes_once_loaded():
            path = owners[written.parameter] = self._new.shown(written.file)
            by_file.setdefault(path, []).append(change)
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
