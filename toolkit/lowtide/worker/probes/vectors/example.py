"""Write the YAML case that shows a finding."""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import yaml

from lowtide.engines import situations
from lowtide.engines.situations import InputKey, Situation
from lowtide.worker.probes.vectors.calculations import Key

if TYPE_CHECKING:
    from lowtide.worker.probes.vectors import Vectors


@dataclass
class Example:
    """It holds all of `layout`, and expects `subject` to have the value that it has alone."""

    probe: "Vectors"
    item: Any
    key: Key
    subject: Situation
    layout: Sequence[Situation]

    def as_yaml(self, inputs: Collection[InputKey], alone: Any, together: Any) -> str:
        """`alone` and `together` are the subject's values."""
        system, key = self.item.tax_benefit_system, self.key
        entity = system.variables[key.name].entity
        before = self.layout[: self.layout.index(self.subject)]
        expected = {
            situations.member_id(entity, position): {
                key.name: value if key.period == "None" else {key.period: value}
            }
            for position, value in enumerate(
                situations.plain_values(alone), sum(each.count(entity.key) for each in before)
            )
        }
        case: dict[str, Any] = {"name": f"{key.name} does not depend on other households"}
        case |= situations.setting_of(self.item)
        if alone.dtype.kind == "f":
            half = float(abs(alone - together).max()) / 2
            case["absolute_error_margin"] = half if 0 < half < 0.01 else 0.01
        given = situations.joined_input(system, self.layout, self._needed(inputs))
        case["input"] = case.pop("input") | given
        case["output"] = {entity.plural: expected}
        # The engines' periods are subclasses of str, which YAML would refuse.
        plain = json.loads(json.dumps([case], default=str))
        return yaml.safe_dump(plain, sort_keys=False, allow_unicode=True)

    def _needed(self, inputs: Collection[InputKey]) -> Collection[InputKey]:
        """Those that the variable reads, if they are enough: a formula can reach others unseen."""
        layouts = ([self.subject], self.layout)
        outcomes, read = zip(*(self._calculate(each, inputs) for each in layouts), strict=True)
        fewer = [key for key in inputs if any(key[0] in names for names in read)]
        is_enough = outcomes == tuple(self._calculate(each, fewer)[0] for each in layouts)
        return fewer if is_enough else inputs

    def _calculate(
        self, layout: Sequence[Situation], inputs: Collection[InputKey]
    ) -> tuple[object, set[str]]:
        """The variable's values or its error, and the variables that it read."""
        found = self.probe.build(self.item, layout, inputs)
        name, period = self.key.name, None if self.key.period == "None" else self.key.period
        values: list[Any] = []
        if not found.error:
            self.probe.listen(
                found, lambda: values.extend(found.simulation.calculate(name, period))
            )
        return found.error or values, {key.name for key in found.values}
