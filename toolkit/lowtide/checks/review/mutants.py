"""Make the mutants of a change: versions of it that have one plausible mistake."""

import ast
import difflib
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from lowtide.checks.review.loaded_side import LoadedSide, WrittenValue, is_a_test
from lowtide.checks.review.mistakes import Kind, first_line, functions_in, mistakes_in, with_mistake
from lowtide.checks.review.wording import value_text
from lowtide.core.plan.files import changed, content_of
from lowtide.core.protocol.messages import Edit, NewAttribute, NewCode, NewValues, ShorterList
from lowtide.selection import dependencies as d
from lowtide.selection.parameters import dates_in

_LISTS_OF_VARIABLES = ("adds", "subtracts")


@dataclass
class Mutant:
    path: str
    line: int
    name: str
    """The variable, the function or the dotted parameter."""
    what: str
    """Completes the sentence "No case would notice ..."."""
    edit: Edit
    needs: Collection[str] = ()
    """A case can notice it only if it has one of these dependencies, or reads `value`."""
    value: WrittenValue | None = None
    kind: Kind = Kind.SOMETHING_DROPPED
    hints: dict[str, Any] = field(default_factory=dict)
    """What tells the search for a witness where to look."""


class Mutants:
    """Makes the mutants of what differs between two sides, and of some files as a whole."""

    def __init__(self, old: LoadedSide, new: LoadedSide, whole_files: Collection[str]) -> None:
        self._old, self._new, self._whole = old, new, whole_files
        self._files = [
            file
            for file in dict.fromkeys([*changed(old.contents, new.contents), *whole_files])
            if file in new.contents and not is_a_test(file)
        ]

    def of_code(self) -> Iterator[Mutant]:
        for file in (each for each in self._files if each.endswith(".py")):
            yield from self._of_a_file(file)
        for name, variable in self._new.snapshot.variables.items():
            if variable.file in self._files:
                yield from self._of_attributes(name, variable.file, variable.settings)

    def of_values(self, edited: Collection[WrittenValue]) -> Iterator[Mutant]:
        new = self._new
        for written in [
            *edited,
            *(x for x in new.values_in({*self._whole}).values() if x not in edited),
        ]:
            now, path = written.value.value, new.shown(written.file)
            # What an index uprates is worked out while the country loads, which no mutant repeats.
            if now is None or written.parameter in new.definitions.uprates:
                continue
            for other, what, hints in self._other_values(written):
                edit = NewValues(
                    [name + written.value.part for name in new.names_of(written)],
                    self._in_the_history(written, other),
                )
                line = _line_of(
                    new.files.path(written.file), hints.get("entry"), written.value.line
                )
                hints |= {"parameter": written.parameter, "value": now, "part": written.value.part}
                yield Mutant(path, line, written.leaf, what, edit, value=written, hints=hints)

    def _other_values(self, written: WrittenValue) -> Iterator[tuple[Any, str, dict[str, Any]]]:
        now, date = written.value.value, written.value.date
        start, _ = self._new.span_of(written)
        history = self._new.snapshot.parameters.get(written.leaf)
        earlier = [each for each in dates_in(history) if each < start]
        before = [self._old.value_at(written.leaf, date)]
        before += [self._new.value_at(written.leaf, max(earlier))] if earlier else []
        if isinstance(now, list):
            known = (
                before[0] if isinstance(before[0], list) and written.file not in self._whole else ()
            )
            for entry in (x for x in now if x not in known and x in self._new.snapshot.variables):
                yield [x for x in now if x != entry], f"dropping `{entry}`", {"entry": entry}
        elif isinstance(now, bool):
            yield not now, f"{value_text(not now)} in place of {value_text(now)}", {}
        elif isinstance(now, int | float) and math.isfinite(now):
            # Some countries fill in a zero before a parameter's first date.
            numbers = (x for x in before if type(x) in (int, float) and x and x != now)
            tenth_more = round(now * 1.1, 2 if abs(now) > 1 else 6)
            if isinstance(now, int) and now > 1:
                tenth_more = math.ceil(tenth_more)
            if other := next(numbers, tenth_more or int("threshold" not in written.value.part)):
                yield other, f"{value_text(other)} in place of {value_text(now)}", {}

    def _in_the_history(self, written: WrittenValue, other: Any) -> dict[str, tuple[Any, Any]]:
        """Return what loading would make of another value: it is backdated and uprated alike."""
        now, (start, until) = written.value.value, self._new.span_of(written)
        values: dict[str, tuple[Any, Any]] = {}
        for date in dates_in(self._new.snapshot.parameters.get(written.leaf)):
            loaded = self._new.value_at(written.leaf, date)
            if loaded == now and (start <= date or written.is_first) and date < until:
                values[date] = loaded, other
            elif start <= date < until and now and isinstance(loaded, float | int):
                values[date] = loaded, loaded * other / now
        return values

    def _of_attributes(self, name: str, file: str, settings: dict[str, Any]) -> Iterator[Mutant]:
        def mutant(key: str, value: Any, what: str, entry: str) -> Mutant:
            shown, line = self._new.place_of(name, key)
            if key in _LISTS_OF_VARIABLES:
                line = _line_of(self._new.files.path(file), entry, line)
            edit, hints = NewAttribute(name, key, value), {"entry": entry}
            return Mutant(shown, line, name, what, edit, [d.VARIABLE + name], hints=hints)

        earlier = self._old.snapshot.variables.get(name) if file not in self._whole else None
        before = earlier.settings if earlier else {}
        for key in (x for x in _LISTS_OF_VARIABLES if isinstance(settings.get(x), list)):
            for entry in (x for x in settings[key] if x not in before.get(key, ())):
                rest = [each for each in settings[key] if each != entry]
                yield mutant(key, rest, f"dropping `{entry}` from `{key}`", entry)
        condition = settings.get("defined_for")
        # A name in capitals is a state or a province, and nobody tests each variable outside it.
        if condition not in (None, before.get("defined_for")) and not condition.isupper():
            yield mutant("defined_for", None, "dropping `defined_for`", condition)

    def _of_a_file(self, file: str) -> Iterator[Mutant]:
        new, path = self._new, self._new.files.path(file)
        source, old_source = content_of(path), self._old_source(file)
        old_functions = dict(functions_in(ast.parse(old_source)))
        lines, edited = source.splitlines(keepends=True), _edited_lines(old_source, source)
        for statement in ast.parse(source).body:
            yield from self._of_a_list(file, statement, edited)
            for qualified, function in functions_in(statement):
                key = d.function(file, qualified)
                name = new.snapshot.formulas.get(key, qualified)
                for mistake in mistakes_in(function, old_functions.get(qualified), edited):
                    kind, line, what, *_ = mistake
                    text = with_mistake(lines, statement, mistake)
                    edit = NewCode(path, qualified, text, first_line(statement))
                    hints = {"line": line}
                    yield Mutant(new.shown(file), line, name, what, edit, [key], None, kind, hints)

    def _of_a_list(self, file: str, statement: ast.stmt, edited: set[int]) -> Iterator[Mutant]:
        """Drop each new entry of a list of variables that a module defines."""
        match statement:
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.List(elts=entries)):
                words, variables = self._new.snapshot.words, self._new.snapshot.variables
            case _:
                return
        users = [key for key, used in words.items() if name in used and not key.endswith(d.MODULE)]
        # A list that is a variable's `adds` gets its mutants as that.
        here = (each.settings for each in variables.values() if each.file == file)
        added = {entry for settings in here for entry in settings.get("adds", ())}
        for each in (x for x in entries if x.lineno in edited and isinstance(x, ast.Constant)):
            if isinstance(entry := each.value, str) and entry in variables and entry not in added:
                edit = ShorterList(self._new.files.path(file), name, entry)
                place, what = (self._new.shown(file), each.lineno), f"dropping `{entry}`"
                yield Mutant(*place, name, what, edit, users, hints={"entry": entry})

    def _old_source(self, file: str) -> bytes:
        """Return the file as it was, wherever it was, or nothing if all of it counts as new."""
        before, now = self._old.snapshot.variables, self._new.snapshot.variables
        homes = (before[name].file for name in now if now[name].file == file and name in before)
        earlier = file if file in self._old.contents else next(homes, None)
        return (
            b"" if file in self._whole or not earlier else content_of(self._old.files.path(earlier))
        )


def _edited_lines(old: bytes, new: bytes) -> set[int]:
    steps = difflib.SequenceMatcher(None, old.splitlines(), new.splitlines(), False).get_opcodes()
    return {n + 1 for tag, *_, start, end in steps if tag != "equal" for n in range(start, end)}


def _line_of(path: str, entry: str | None, start: int) -> int:
    """Return the first line from `start` on that names an entry of a list, or else `start`."""
    lines = content_of(path).decode(errors="replace").split("\n")[start - 1 :] if entry else ()
    return next(
        (n for n, line in enumerate(lines, start) if entry in re.findall(r"\w+", line)), start
    )
