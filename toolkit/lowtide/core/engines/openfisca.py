"""The adapter for openfisca-core."""

import copy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from lowtide.core.engines.adapter import Engine, Item, System, Watcher
from lowtide.core.engines.patching import Patches
from lowtide.core.plan.keys import OPENFISCA


class OpenFisca(Engine):
    package = OPENFISCA
    getter_parameters = ("baseline", "reforms", "extensions")
    has_back_link = False
    has_lazy_copies = False

    def __init__(self) -> None:
        super().__init__()
        self.find("tools.test_runner", "build_test")
        self.find("entities", "Entity.set_tax_benefit_system")
        self._clear_instants = self.find(
            "taxbenefitsystems", "TaxBenefitSystem.get_parameters_at_instant.cache_clear"
        )

    def pytest_arguments(self, options: Mapping[str, Any]) -> list[str]:
        return [f"--{flag}" for flag in ("pdb", "verbose") if options.get(flag)]

    def pytest_plugin(self, baseline: System, options: Mapping[str, Any]) -> object:
        # Its computation log compares each depth with this limit, and fails if there is none.
        return super().pytest_plugin(baseline, {"max_depth": sys.maxsize, **options})

    @contextmanager
    def noting_indexes(self, collector: Any) -> Iterator[tuple[list[int], list[int]]]:
        # The engine edits each case's mapping as it reads it. A case that is a YAML alias of an
        # earlier one would be edited twice, and then never end.
        build = self.runner.build_test
        unshared = Patches().set(self.runner, "build_test", lambda case: build(copy.copy(case)))
        with unshared, super().noting_indexes(collector) as indexes:
            yield indexes

    def names_no_reform(self, item: Item) -> bool:
        # Before release 44 a case cannot have parameters of its own.
        inline = getattr(item.test, "parameters", None)
        return not (item.test.reforms or item.test.extensions or inline)

    def read_case(self, fields: dict[str, Any]) -> Any:
        return self.runner.build_test(dict(fields))

    def case_name(self, item: Item) -> str:
        return str(item.test.name or "")

    def give_idle_reform(self, item: Item) -> None:
        item.test.reforms = ["lowtide.core.engines.idle.openfisca_core"]

    def watching_uncached_reforms(self, watch: Watcher) -> Patches:
        if (reform := getattr(self.runner, "InYamlTestReform", None)) is None:
            return Patches()

        def build(*arguments: Any) -> System:
            with watch("reform"):
                return reform(*arguments)

        return Patches().set(self.runner, "InYamlTestReform", build)

    def refresh(self, system: System, baseline: System) -> None:
        # All clones share the baseline's entities, which look variables up in the newest clone.
        self._bind_entities(self.layers(system, baseline)[-1])

    def unpin(self, baseline: System) -> None:
        self._bind_entities(baseline)
        self._clear_instants()

    def forget_instants(self, system: System) -> None:
        self._clear_instants()

    def _bind_entities(self, system: System) -> None:
        for entity in system.entities:
            entity.set_tax_benefit_system(system)
