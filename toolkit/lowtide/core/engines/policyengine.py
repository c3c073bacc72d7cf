"""The adapter for policyengine-core."""

from collections.abc import Mapping
from typing import Any

from lowtide.core.engines.adapter import Engine, Item
from lowtide.core.plan.keys import POLICYENGINE


class PolicyEngine(Engine):
    package = POLICYENGINE
    getter_parameters = ("baseline", "reforms", "extensions", "reform_key")
    has_back_link = True
    has_lazy_copies = True
    never_stop = ("--maxfail=0",)

    def pytest_arguments(self, options: Mapping[str, Any]) -> list[str]:
        return ["--capture=no", "--tb=short", *(["--pdb"] if options.get("pdb") else [])]

    def names_no_reform(self, item: Item) -> bool:
        inputs = item.test.get("input")
        if isinstance(inputs, dict) and any("." in str(name) for name in inputs):
            return False
        return not (item.test.get("reforms") or item.test.get("extensions"))

    def case_name(self, item: Item) -> str:
        return str(item.test.get("name") or "")

    def give_idle_reform(self, item: Item) -> None:
        item.test = {**item.test, "reforms": ["lowtide.core.engines.idle.policyengine_core"]}
