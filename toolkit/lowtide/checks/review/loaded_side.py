"""One side's country as it was once loaded, read from the snapshot that its run left."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lowtide.core.plan.batch import Layout
from lowtide.core.plan.parameter_files import DatedValue, dated_values
from lowtide.core.protocol import messages
from lowtide.selection.files import ProjectFiles
from lowtide.selection.messages import INVENTORY, SNAPSHOT, DefinedFormula, Inventory, Snapshot

NO_END = "9999"


@dataclass(frozen=True)
class WrittenValue:
    file: str
    parameter: str
    value: DatedValue
    until: str
    """The date of the next value in the file."""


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
                        found[name + part, value.date] = WrittenValue(file, name, value, until)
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
