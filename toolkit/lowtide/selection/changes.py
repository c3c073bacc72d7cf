"""Work out what has changed since a record, and which of its columns each change reaches.

Every difference between the two snapshots must be claimed by one of the rules here. One that is
not selects every case.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence

import numpy as np

from lowtide.core.plan.files import changed, is_ignored
from lowtide.core.worker.outline import ANY_NAME
from lowtide.selection import dependencies as d
from lowtide.selection.messages import Snapshot
from lowtide.selection.parameters import ChangedParameters, covering
from lowtide.selection.record import Record

# A case that depends on one of these has a column of that very name.
_DIRECT = (d.VARIABLE, d.EVERY_VARIABLE, d.FUNCTION, d.TOP_LEVEL, *d.OUTSIDE_THE_COUNTRY)
# For one column. More would only slow down the counts of a change that touches thousands of files.
_MOST_CAUSES = 50

Causes = dict[int, list[str]]


class Changes:
    """What changed since a record. `causes` words the changes that reach each column."""

    def __init__(
        self,
        old: Record,
        new: Snapshot,
        accounted_for: Iterable[str],
        ignore: Sequence[str],
    ) -> None:
        self._old, self._new = old.head, new
        self._accounted_for = {*old.head.accounted_for, *accounted_for}
        self._ignore = ignore
        self._numbers = {name: number for number, name in enumerate(old.head.columns)}
        self.causes: Causes = {}
        self.everywhere: list[str] = []
        """The changes that select every case."""
        self.reviewed: dict[str, str] = {}
        """The changed variables, formulas and parameters, each with its dependency."""
        # Files that were imported late from outside the project's packages could use any name.
        self._unknown_code = [
            name
            for name in old.head.columns
            if name.startswith(d.FILE)
            and name.endswith(".py")
            and old.head.digests.get(name)
            and d.function(name.removeprefix(d.FILE), d.MODULE) not in new.digests
        ]
        self.read: set[str] = set()
        """The changes that reach some column."""
        self._descriptions: dict[str, list[str]] = {}
        self._users: dict[str, list[str]] = {}
        for function in self._numbers.keys() & new.words.keys():
            for word in new.words[function]:
                self._users.setdefault(word, []).append(function)
        unstable = [name for name, digest in old.head.digests.items() if digest == d.UNSTABLE]
        differing = changed(old.head.digests, new.digests)
        # An empty digest and none at all both mean that it is not there.
        differing = [n for n in differing if old.head.digests.get(n) or new.digests.get(n)]
        for name in dict.fromkeys([*differing, *unstable]):
            if not self._claim(name):
                self.everywhere.append(name)
        for attribute, names in self._descriptions.items():
            self._add(self._users_of(f".{attribute}"), names)
        # The loaded country can also differ because of an ignored file, or of the environment.
        in_the_country = (
            n for n in differing if not n.startswith((d.PROJECT_FILE, *d.OUTSIDE_THE_COUNTRY))
        )
        if any(in_the_country) or old.head.parameters != new.parameters:
            self._reach(d.ANY_CHANGE, d.ANY_CHANGE)
        self._claim_parameters()
        self.reached_directly = set(self.causes)
        """The columns that a change reaches without passing through another case."""
        self._follow_links(old)

    def descriptions_read_by(self, flags: np.ndarray) -> list[str]:
        """Return the changed descriptions that a case may have read by a name made at run time."""
        return [
            name
            for name, (readers, owners) in self._described.items()
            if flags[readers].any() and flags[owners].any()
        ]

    @functools.cached_property
    def _described(self) -> dict[str, tuple[list[int], list[int]]]:
        """Map each changed description to the functions that could read it, and to its variable."""
        users = {*self._users.get("variables", ()), *self._users.get("get_variable", ())}
        readers, found = self._columns(users & self._dynamic_functions), {}
        for name in itertools.chain.from_iterable(self._descriptions.values()):
            owner = name.removeprefix(d.DESCRIPTION).rpartition(".")[0]
            # A read of the system's own descriptions is observed, and needs no guess.
            if owner != d.THE_SYSTEM:
                found[name] = readers, self._columns([d.VARIABLE + owner, d.EVERY_VARIABLE])
        return found

    @functools.cached_property
    def _dynamic_functions(self) -> set[str]:
        """Return the functions that can get at any attribute, by themselves or through a helper."""
        found: set[str] = set()
        pending = list(self._users.get(ANY_NAME, ()))
        while pending:
            if (function := pending.pop()) not in found:
                found.add(function)
                pending += self._users.get(re.split("[:.]", function)[-1], ())
        return found

    def _columns(self, names: Iterable[str]) -> list[int]:
        return [self._numbers[name] for name in names if name in self._numbers]

    def _claim(self, name: str) -> bool:
        if name.startswith(_DIRECT):
            self._reach(name, label := self._label(name))
            if label.startswith((d.VARIABLE, d.FORMULA)) and name in self._new.digests:
                self.reviewed[label] = name
        elif name.startswith(d.CONSTANTS_OF):
            function = name.removeprefix(d.CONSTANTS_OF)
            if self._old.digests.get(function) == self._new.digests.get(function):
                self._reach(function, d.CONSTANTS_OF + self._label(function))
        elif name.startswith(d.DESCRIPTION):
            self._reach(name, name)
            # Of a variable that came or went, its own digest tells.
            if name in self._old.digests and name in self._new.digests:
                self._descriptions.setdefault(name.rpartition(".")[2], []).append(name)
        elif name.startswith(d.PROJECT_FILE):
            return self._claim_file(name.removeprefix(d.PROJECT_FILE))
        else:
            return False
        return True

    def _claim_file(self, file: str) -> bool:
        """Claim a file only if other digests cover it, because C code can open it unseen."""
        if is_ignored(file, self._ignore):
            return True
        self._reach(d.ANY_CHANGE, d.ANY_CHANGE)
        return file.endswith(".py") or file in self._accounted_for

    def _claim_parameters(self) -> None:
        parameters = ChangedParameters(self._old.parameters, self._new.parameters)
        written = self._new.definitions.written_parameters()
        for name in filter(parameters.is_leaf, parameters.names):
            if (whole := name.partition("[")[0]) in written:
                self.reviewed[d.PARAMETER + whole] = d.PARAMETER + whole
        for column in self._numbers:
            if column.startswith(d.ALWAYS):
                self._reach(column, column.removeprefix(d.ALWAYS))
            elif names := parameters.behind(column):
                scales = dict.fromkeys(name.partition("[")[0] for name in names)
                leaves = [name for name in scales if not parameters.is_node(name)]
                self._reach(column, *(d.PARAMETER + name for name in leaves or scales))

    def _follow_links(self, old: Record) -> None:
        """Pass each change on from the cases that left something to the cases that can use it."""
        rows = zip(old.head.links, old.rows(), strict=False)
        links = {key: np.flatnonzero(flags) for key, flags in rows}
        # Hooks that run between cases use nothing that a case left, or they would judge them all.
        if (between := links.pop(d.EVERY_CASE, None)) is not None:
            self.everywhere += among(self.causes, between.tolist())
        is_reached = np.zeros(len(self._numbers), bool)
        while True:
            is_reached[list(self.causes)] = True
            due = {key: row[is_reached[row]] for key, row in links.items() if is_reached[row].any()}
            if not due:
                return
            for key, row in due.items():
                del links[key]
                causes = among(self.causes, row.tolist())
                if key == d.EVERY_LATER_CASE:
                    self.everywhere += causes
                else:
                    self._add(self._columns_behind(key), causes)

    def _columns_behind(self, link: str) -> list[str]:
        if link.startswith(d.NAME):
            return self._users_of(link.removeprefix(d.NAME))
        if link.startswith(d.PARAMETER):
            names = covering(link.removeprefix(d.PARAMETER))
            return [column for name in names for column in self._dated.get(name, ())]
        return [link, d.EVERY_VARIABLE] if link.startswith(d.VARIABLE) else [link]

    def _users_of(self, word: str) -> list[str]:
        words = {word}.union(*(group for group in self._new.aliases if word in group))
        users = {function for each in words for function in self._users.get(each, ())}
        return [*users, *self._unknown_code]

    @functools.cached_property
    def _dated(self) -> dict[str, list[str]]:
        """Group the columns by their names without dates."""
        found: dict[str, list[str]] = {}
        for column in self._numbers:
            found.setdefault(d.split_dates(column)[0], []).append(column)
        return found

    def _reach(self, column: str, *causes: str) -> None:
        self._add([column], causes)

    def _add(self, columns: Iterable[str], causes: Sequence[str]) -> None:
        for column in columns:
            if (number := self._numbers.get(column)) is not None:
                self.read.update(causes)
                known = [*self.causes.get(number, ()), *causes[:_MOST_CAUSES]]
                self.causes[number] = list(dict.fromkeys(known))[:_MOST_CAUSES]

    def _label(self, name: str) -> str:
        variable = self._new.formulas.get(name)
        return d.FORMULA + variable if variable else name


def among(causes: Causes, columns: Iterable[int]) -> list[str]:
    """Return the changes that reach any of these columns."""
    found = (causes.get(number, ()) for number in columns)
    return list(dict.fromkeys(itertools.chain.from_iterable(found)))
