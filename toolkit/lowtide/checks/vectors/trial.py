"""Compare one case with itself beside other households, and report what differs."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from lowtide.checks.vectors.example import Example
from lowtide.checks.vectors.neighbours import Group
from lowtide.checks.vectors.observed import Bench, Calculations, Comparison, Key
from lowtide.core.config.text import some_of
from lowtide.core.engines import situations
from lowtide.core.engines.patching import Patches
from lowtide.core.engines.situations import InputKey, Situation

_VALUES_SHOWN = 6


class Trial:
    """One case beside its partners. Only the values of the households in question are compared."""

    def __init__(self, bench: Bench, item: Any, own: Situation, alone: Calculations) -> None:
        self._bench, self._item, self._own, self._alone = bench, item, own, alone
        self._system = item.tax_benefit_system
        self._keys: dict[InputKey, None] = dict.fromkeys(own.inputs)

    def is_unchanged_in(self, group: Group, member: Situation) -> bool:
        """Check the case in its group's one simulation.

        Only a case that differs there needs `run`.
        """
        self._keys = self._with_inputs_of(group.partners, group.keys)
        together = group.together
        if together is None or not (together.error or self._has_the_outputs(together)):
            together = self._calculate_in_the_middle(group)
        if together.error or not self._has_the_outputs(together):
            return False
        if self._has_suspects(member, self._alone, group.layout, together):
            return False
        # With no other case to take a turn, this one may be what changes other households.
        last = group.layout[-1]
        return bool(group.partners) or not self._has_suspects(
            last, self._calculate([last]), group.layout, together
        )

    def run(self, partners: list[Situation]) -> str | None:
        """Check the case beside its partners.

        Return why it could not be checked, if it could not.
        """
        # Only a case that differs in the middle is put first, and then last.
        by_itself = Group(partners, [self._own])
        if self.is_unchanged_in(by_itself, self._own) and self._system.group_entities:
            return None
        others = [*partners, *situations.padding(self._system, [self._own, *partners])]
        others = [self._completed([each])[0] for each in others]
        together = self._calculate([self._own, *others])
        if together.error:
            if error := self._calculate([self._own]).error:
                return f"it raises an error when its inputs are written out in full ({error})"
            valid = [x for x in (*others, self._one_person()) if not self._calculate([x]).error]
            others = valid or [replace(self._own)]
            together = self._calculate([self._own, *others])
        before = others[::-1]
        layouts = [[self._own, *others], [*before, self._own], [*before, self._own, *others]]
        for layout in layouts:
            together = together if layout is layouts[0] else self._calculate(layout)
            if together.error:
                if (key := together.raised_in) is None:
                    return f"the engine cannot build it with other households ({together.error})"
                self._report_error(key, layout, together)
                return self._run_with_input_for(key.name, partners)
            self._compare(self._own, self._alone, layout, together)
            if not partners and layout is layouts[0]:
                self._compare(others[-1], self._calculate(others[-1:]), layout, together)
        return None

    def _run_with_input_for(self, name: str, partners: list[Situation]) -> str | None:
        """Try again with an input for a formula that raised, which would hide every later fault."""
        calculated = situations.situation_of(self._alone.simulation, "").inputs
        given = {key: values for key, values in calculated.items() if key[0] == name}
        if given.keys() <= self._own.inputs.keys():
            return f"{name} raises an error for many households, and no input can stand in for it"
        own = replace(self._own, inputs=self._own.inputs | given)
        return Trial(self._bench, self._item, own, self._alone).run(partners)

    def _calculate_in_the_middle(self, group: Group) -> Calculations:
        """Calculate this case's outputs, and those of its group in the period of its first.

        There are others on both sides, so that a formula that depends on position differs.
        """
        call = self._alone.calls[first := self._alone.outputs[0]]
        names = sorted(name for name in group.outputs if name in self._system.variables)
        also = Calculations(None, calls={first._replace(name=name): call for name in names})
        padding = situations.padding(self._system, [*group.members, *group.partners * 2])

        def calculate(others: list[Situation]) -> Calculations:
            outermost, *rest = others[: len(padding)]
            partners = others[len(padding) :]
            group.layout = [outermost, *reversed(partners), *group.members, *partners, *rest]
            return self._calculate(group.layout, also)

        # Copies, because a partner may be a member too.
        others = [replace(each) for each in (*padding, *group.partners)]
        if (together := calculate(others)).error:
            # Only now, because it takes one more simulation and few formulas need it.
            together = calculate(self._completed(others))
        together.simulation, group.together = None, together
        return together

    def _with_inputs_of(
        self, partners: list[Situation], keys: dict[InputKey, None]
    ) -> dict[InputKey, None]:
        """Return the partners without the inputs that would hide one of this case's formulas."""
        given = {name for name, _ in keys}
        return keys | {
            key: None
            for partner in partners
            for key in partner.inputs
            if key[0] not in given and self._system.variables[key[0]].is_input_variable()
        }

    def _has_the_outputs(self, together: Calculations) -> bool:
        return all(key in together.values for key in self._alone.outputs)

    def _has_suspects(
        self,
        subject: Situation,
        alone: Calculations,
        layout: Sequence[Situation],
        together: Calculations,
    ) -> bool:
        if alone.error:
            return False
        suspects = self._against(subject, alone, layout, together).causes(strictly=False)
        return any(key.name not in self._bench.known for key in suspects)

    def _one_person(self) -> Situation:
        return self._completed([situations.default_people(self._system, 1)])[0]

    def _completed(self, others: list[Situation]) -> list[Situation]:
        """Add a calculated value for each variable whose formula the case's inputs hide.

        The engine would give them the default, such as a household size of 0, which no formula
        need expect. They are calculated together, so give one to get the values that it has alone.
        """
        variables = self._system.variables
        others = [replace(each, inputs=dict(each.inputs)) for each in others]
        lacking = [
            key
            for key in self._keys
            if not variables[key[0]].is_input_variable()
            and any(key not in each.inputs for each in others)
        ]
        given = [key for key in self._keys if key not in lacking]
        if lacking and (simulation := self._bench.build(self._item, others, given).simulation):
            # What cannot be calculated keeps its default, and may then be left out as unsound.
            with contextlib.suppress(Exception):
                for key in lacking:
                    values = iter(situations.plain_values(simulation.calculate(*key)))
                    for each in others:
                        count = each.count(variables[key[0]].entity.key)
                        each.inputs.setdefault(key, list(itertools.islice(values, count)))
        return others

    def _calculate(
        self, layout: Sequence[Situation], also: Calculations | None = None
    ) -> Calculations:
        """Calculate the case's outputs and then, as far as possible, all that `also` calculated."""
        found = self._bench.build(self._item, layout, self._keys)
        if found.error:
            return found

        def call(source: Calculations, keys: Collection[Key]) -> None:
            for key in keys:
                arguments, named = source.calls[key]
                found.simulation.calculate(key.name, *arguments, **named)

        self._bench.listen(found, partial(call, self._alone, self._alone.outputs))
        if also and not found.error:
            for key in (key for key in also.calls if key not in found.values):
                self._bench.listen(found, partial(call, also, [key]))
            found.error = None
        return found

    def _against(
        self,
        subject: Situation,
        alone: Calculations,
        layout: Sequence[Situation],
        together: Calculations,
    ) -> Comparison:
        before = layout[: layout.index(subject)]
        starts = {e.key: sum(each.count(e.key) for each in before) for e in self._system.entities}
        return Comparison(alone, together, starts)

    def _compare(
        self,
        subject: Situation,
        alone: Calculations,
        layout: Sequence[Situation],
        together: Calculations,
    ) -> None:
        if not self._has_suspects(subject, alone, layout, together):
            return
        # Built in the very same way, so that only the other households can make a difference.
        alone, again = (self._calculate([subject], together) for _ in range(2))
        if alone.error or again.error:
            return
        unsteady = {key.name for key in self._against(subject, alone, [subject], again).differing}
        comparison = self._against(subject, alone, layout, together)
        for key in comparison.causes(strictly=True):
            is_new = key.name not in self._bench.known and key.name not in unsteady
            if is_new and not self._starts_as_rounding(key, subject, layout, together):
                self._report_difference(key, subject, alone, layout, comparison)

    def _starts_as_rounding(
        self, key: Key, subject: Situation, layout: Sequence[Situation], together: Calculations
    ) -> bool:
        """Check whether the difference goes once a scale rounds alike for one and for many.

        A formula that takes the floor of a scale's result makes a whole unit of the last digit.
        """
        with Patches().set(np, "dot", _dot_in_a_fixed_order(np.dot)):
            alone, many = (self._calculate(each, together) for each in ([subject], layout))
        if alone.error or many.error or not (key in alone.values and key in many.values):
            return False
        return key not in self._against(subject, alone, layout, many).differing

    def _pairs(self, subject: Situation, layout: Sequence[Situation]) -> Iterator[list[Situation]]:
        """Yield smaller layouts to try, to find the shortest case that shows a fault."""
        for other in (self._one_person(), *(each for each in layout if each is not subject)):
            yield [subject, other] if layout[0] is subject else [other, subject]

    def _report_difference(
        self,
        key: Key,
        subject: Situation,
        alone: Calculations,
        layout: Sequence[Situation],
        comparison: Comparison,
    ) -> None:
        for pair in self._pairs(subject, layout):
            together = self._calculate(pair, alone)
            if not together.error:
                smaller = self._against(subject, alone, pair, together)
                if key in smaller.causes(strictly=False):
                    layout, comparison = pair, smaller
                    break
        one, many = (_shown(values) for values in comparison.values(key))
        message = (
            f"{key.name} for {key.period} is {one} in {subject.label}, and {many} when it is "
            f"calculated with {_labels(layout, subject)}"
        )
        # A case cannot ask for a value in a branch, so it asks for one that follows from it.
        asked = [each for each in (key, *comparison.differing) if not (each.branch or each.options)]
        text = ""
        if asked:
            example = Example(self._bench, self._item, asked[0], subject, layout)
            text = example.as_yaml(self._keys, *comparison.values(asked[0]))
        self._report("depends-on-others", key, message, text)

    def _report_error(self, key: Key, layout: Sequence[Situation], together: Calculations) -> None:
        if key.name in self._bench.known:
            return
        for pair in self._pairs(self._own, layout):
            (other,) = (each for each in pair if each is not self._own)
            smaller = self._calculate(pair)
            if smaller.error and smaller.raised_in == key and not self._calculate([other]).error:
                layout, together = pair, smaller
                break
        message = (
            f"{key.name} raises when {self._own.label} is calculated with "
            f"{_labels(layout, self._own)}: {together.error}"
        )
        can_be_asked = key in self._alone.values and not (key.branch or key.options)
        asked = key if can_be_asked else together.outputs[-1]
        example = Example(self._bench, self._item, asked, self._own, layout)
        value = self._alone.values[asked]
        self._report("fails-on-many", key, message, example.as_yaml(self._keys, value, value))

    def _report(self, rule: str, key: Key, message: str, example: str) -> None:
        self._bench.known.add(key.name)
        self._bench.report(rule, self._item, key.name, key.period, message, example)


def _dot_in_a_fixed_order(dot: Callable[..., Any]) -> Callable[..., Any]:
    """Add a scale's brackets up one by one. numpy's own order depends on the size of the array."""

    def steady(left: Any, right: Any, *more: Any, **named: Any) -> Any:
        shapes = np.shape(left), np.shape(right)
        if more or named or sorted(map(len, shapes)) != [1, 2] or shapes[0][-1] != shapes[1][0]:
            return dot(left, right, *more, **named)
        columns, rows = np.asarray(left).T, np.asarray(right)
        # Slices keep their arrays' types, which single numbers would not do in older numpy.
        products = (columns[n : n + 1].ravel() * rows[n : n + 1].ravel() for n in range(len(rows)))
        return sum(products, np.zeros_like(dot(left, right)))

    return steady


def _labels(layout: Sequence[Situation], but: Situation) -> str:
    return some_of(list(dict.fromkeys(each.label for each in layout if each is not but)))


def _shown(array: Any) -> str:
    values = situations.plain_values(array)
    more = ", ..." if len(values) > _VALUES_SHOWN else ""
    return repr(values[0]) if len(values) == 1 else f"{repr(values[:_VALUES_SHOWN])[:-1]}{more}]"
