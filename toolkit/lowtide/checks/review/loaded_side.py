"""One side's country as it was once loaded, read from the snapshot that its run left."""

import ast
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lowtide.core.config.errors import InputError
from lowtide.core.plan.batch import Layout
from lowtide.core.plan.files import content_of, lies_in
from lowtide.core.plan.parameter_files import DatedValue, dated_values
from lowtide.core.protocol import messages
from lowtide.selection.exercised import Exercised
from lowtide.selection.files import ProjectFiles
from lowtide.selection.messages import INVENTORY, SNAPSHOT, DefinedFormula, Inventory, Snapshot
from lowtide.selection.parameters import start_as_loaded, value_as_loaded

NO_END = "9999"


@dataclass(frozen=True)
class WrittenValue:
    file: str
    parameter: str
    value: DatedValue
    until: str
    """The date of the next value in the file."""
    is_first: bool

    @property
    def leaf(self) -> str:
        return self.parameter + self.value.part


class LoadedSide:
    def __init__(self, scratch: Path, layout: Layout) -> None:
        snapshot, inventory = (
            messages.decode((scratch / name).read_bytes()) for name in (SNAPSHOT, INVENTORY)
        )
        assert isinstance(snapshot, Snapshot)
        assert isinstance(inventory, Inventory)
        self.snapshot, self.definitions, self._layout = snapshot, snapshot.definitions, layout
        self.contents = inventory.files
        self.files = ProjectFiles(inventory.folder, inventory.packages)

    def shown(self, file: str) -> str:
        """Return the name that reports give a file."""
        name = self._layout.name(Path(self.files.path(file)))
        return file if os.path.isabs(name) else name

    def files_at(self, path: str) -> list[str]:
        """Return the model's files at or under a path that the user has named."""
        tops = [os.path.realpath(path)]
        found = [x for x in self.contents if lies_in(os.path.realpath(self.files.path(x)), tops)]
        if not (found := [name for name in found if not is_a_test(name)]):
            raise InputError(f"--mutate {path}: that holds no file of the model")
        return found

    def place_of(self, variable: str, word: str = "") -> tuple[str, int]:
        """Return the file of a variable, and the line of its class or of a word inside that."""
        file = self.snapshot.variables[variable].file
        text = content_of(self.files.path(file)).decode(errors="replace") if file else ""
        heading = re.search(rf"(?m)^ *class {re.escape(variable)}\b", text)
        inside = (
            re.compile(rf"\b{re.escape(word)}\b").search(text, heading.end())
            if heading and word
            else None
        )
        found = inside or heading
        return file and self.shown(file), text.count("\n", 0, found.start()) + 1 if found else 0

    def value_at(self, leaf: str, date: str) -> Any:
        return _from_repr(value_as_loaded(self.snapshot.parameters.get(leaf), date))

    def span_of(self, written: WrittenValue) -> tuple[str, str]:
        """Return the dates between which a case gets a value, or what that is uprated to."""
        history = self.snapshot.parameters.get(written.leaf)
        until = NO_END if written.until == NO_END else start_as_loaded(history, written.until)
        return start_as_loaded(history, written.value.date), until

    def names_of(self, written: WrittenValue) -> list[str]:
        return [written.parameter, *self.definitions.parameters[written.file][written.parameter]]

    def is_read(self, written: WrittenValue, exercised: Exercised) -> bool:
        (start, until), names = self.span_of(written), self.names_of(written)
        reads = [
            (x, date) for x in names for date in exercised.dates_read(x) if start <= date < until
        ]
        if bracket := re.fullmatch(r"\[(\d+)\]\.(\w+)", written.value.part):
            # A threshold is also where the bracket before it ends.
            indexes = {int(bracket[1]), int(bracket[1]) - (bracket[2] == "threshold")}
            return any(exercised.reaches(name, n, date) for name, date in reads for n in indexes)
        return bool(reads) or max(map(exercised.last_read_as_an_index, names)) >= start

    def values_in(self, files: set[str]) -> dict[tuple[str, str], WrittenValue]:
        """Return the values that these files hold, by the name of their leaf and their date."""
        found = {}
        for file in sorted(files & self.definitions.parameters.keys()):
            # The shortest name is the file's own, and the others are of the engine's copies.
            names = sorted(self.definitions.parameters[file], key=len)
            histories: dict[tuple[tuple[str, ...], str], list[DatedValue]] = {}
            for value in dated_values(Path(self.files.path(file))):
                histories.setdefault((value.keys, value.part), []).append(value)
            for (_, part), values in histories.items():
                if name := next((name for name in names if values[0].belongs_to(name)), None):
                    values.sort(key=lambda value: value.date)
                    ends = [*(value.date for value in values[1:]), NO_END]
                    for value, until in zip(values, ends, strict=True):
                        found[name + part, value.date] = WrittenValue(
                            file, name, value, until, value is values[0]
                        )
        return found

    @cached_property
    def formulas(self) -> dict[tuple[str, str], tuple[str, DefinedFormula]]:
        """Return a digest of each formula, by its variable and the date from which it applies."""
        digests, constants = self.snapshot.digests, self.snapshot.exact_constants
        return {
            (each.variable, each.start): (
                digests.get(each.function, "") + constants.get(each.function, "") or each.key,
                each,
            )
            for each in self.definitions.formulas
        }


def _from_repr(text: str) -> Any:
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def is_a_test(file: str) -> bool:
    return "tests" in file.split("/") or os.path.basename(file).startswith("test_")
