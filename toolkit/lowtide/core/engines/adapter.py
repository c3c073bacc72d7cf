"""What the two engines' runners have in common."""

import copy
import functools
import importlib
import importlib.metadata
import inspect
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from lowtide.core.config.errors import InputError
from lowtide.core.engines.patching import ABSENT, Patches
from lowtide.core.plan.keys import reform_key

System = Any
Item = Any
Watcher = Callable[[str], AbstractContextManager[None]]
"""Wraps a costly step so that it can be measured. Its argument says what kind of step."""

_RELIED_ON = {
    "tools.test_runner": (
        "OpenFiscaPlugin",
        "YamlFile.should_ignore",
        "YamlItem",
        "_get_tax_benefit_system",
        "_tax_benefit_system_cache.clear",
    ),
    "scripts": ("build_tax_benefit_system",),
    "simulations": ("Simulation.clone", "Simulation._run_formula"),
    "taxbenefitsystems": ("TaxBenefitSystem.clone",),
    "parameters": ("ParameterNode.get_at_instant",),
}
_ITEM_ATTRIBUTES = ("baseline_tax_benefit_system", "simulation", "tax_benefit_system", "test")
VARIABLE_MODULE = re.compile(r"[0-9]+_-?[0-9]+_")


@dataclass(frozen=True)
class SystemRequest:
    """A case asking for its system."""

    baseline: System
    key: str
    build: Callable[[], System]
    """The engine's own construction, which leaves nothing in the engine's cache."""


class Engine(ABC):
    """An engine that has all that lowtide relies on: it cannot be constructed otherwise."""

    package: ClassVar[str]
    getter_parameters: ClassVar[tuple[str, ...]]
    has_back_link: ClassVar[bool]
    has_lazy_copies: ClassVar[bool]
    never_stop: ClassVar[tuple[str, ...]] = ()
    """What the engine's own command passes to pytest to override a project's --exitfirst."""

    def __init__(self) -> None:
        for module, names in _RELIED_ON.items():
            for name in names:
                self.find(module, name)
        self.runner = self.find("tools.test_runner")
        self.assert_near = self.find("tools.test_runner", "assert_near")
        self.simulation_type = self.find("simulations", "Simulation")
        self.system_type = self.find("taxbenefitsystems", "TaxBenefitSystem")
        self.node_type = self.find("parameters", "ParameterNode")
        self.leaf_type = self.find("parameters", "Parameter")
        self.scale_type = self.find("parameters", "ParameterScale")
        self.tax_scale_type = self.find("taxscales", "TaxScaleLike")
        self.entry_type = self.find("parameters", "ParameterAtInstant")
        self.at_instant_type = self.find("parameters", "ParameterNodeAtInstant")
        self.variable_type = self.find("variables", "Variable")
        populations = (self.find("populations", name) for name in ("Population", "GroupPopulation"))
        self.simulation_classes = (self.simulation_type, *populations)
        self.pauses_collector = hasattr(self.runner, "_automatic_gc_paused")
        """Whether a build ends with a full collection, unless the collector is already off."""
        self.copies_whole_instants = self._copies_whole_instants()
        found = tuple(inspect.signature(self.runner._get_tax_benefit_system).parameters)
        if found != self.getter_parameters:
            raise self._lacks(f"_get_tax_benefit_system({', '.join(self.getter_parameters)})")

    @property
    def version(self) -> str:
        try:
            return importlib.metadata.version(self.package)
        except importlib.metadata.PackageNotFoundError:
            return "of unknown version"

    @property
    def folder(self) -> Path:
        return Path(sys.modules[self.package].__path__[0])

    def find(self, module: str, name: str = "") -> Any:
        try:
            found = importlib.import_module(f"{self.package}.{module}")
            for part in filter(None, name.split(".")):
                found = getattr(found, part)
        except (ImportError, AttributeError) as error:
            raise self._lacks(f"{module}.{name}".rstrip(".") + f" ({error})") from None
        return found

    def has_module(self, name: str) -> bool:
        return (self.folder / f"{name.replace('.', '/')}.py").exists()

    def _lacks(self, what: str) -> InputError:
        return InputError(f"{self.package} {self.version} lacks {what}, which lowtide relies on")

    def load_system(self, country: str, extensions: list[str], reforms: list[str]) -> System:
        return self.find("scripts", "build_tax_benefit_system")(country, extensions, reforms)

    def pytest_plugin(self, baseline: System, options: Mapping[str, Any]) -> object:
        return self.runner.OpenFiscaPlugin(baseline, dict(options))

    @abstractmethod
    def pytest_arguments(self, options: Mapping[str, Any]) -> list[str]:
        """Return the engine's own arguments to pytest, except the paths and `never_stop`."""

    def is_case(self, item: Item) -> bool:
        return isinstance(item, self.runner.YamlItem)

    def is_case_file(self, collector: object) -> bool:
        return isinstance(collector, self.runner.YamlFile)

    def check_case(self, item: Item) -> None:
        for name in _ITEM_ATTRIBUTES:
            if not hasattr(item, name):
                raise self._lacks(f"YamlItem.{name}")

    @contextmanager
    def noting_indexes(self, collector: Any) -> Iterator[tuple[list[int], list[int]]]:
        """Gather the indexes that the engine keeps and ignores while a file is collected."""
        kept: list[int] = []
        ignored: list[int] = []
        should_ignore = collector.should_ignore

        def note(test: object) -> bool:
            is_ignored = bool(should_ignore(test))
            (ignored if is_ignored else kept).append(len(kept) + len(ignored))
            return is_ignored

        with Patches().set(collector, "should_ignore", note):
            yield kept, ignored

    @abstractmethod
    def names_no_reform(self, item: Item) -> bool:
        """Check whether the case runs on the reform-free system and nothing else."""

    def read_case(self, fields: dict[str, Any]) -> Any:
        """Turn a case's YAML mapping into what the engine's item keeps as its `test`."""
        return fields

    @abstractmethod
    def give_idle_reform(self, item: Item) -> None:
        """Make a plain case run on a reform that changes nothing."""

    @abstractmethod
    def case_name(self, item: Item) -> str:
        """Return the case's name. pytest's own name for it is empty until it runs."""

    def copy_case(self, item: Item) -> Item:
        baseline = item.baseline_tax_benefit_system
        twin = self.runner.YamlItem.from_parent(
            item.parent,
            name="",
            baseline_tax_benefit_system=baseline,
            test={},
            options=item.options,
        )
        twin.test = copy.deepcopy(item.test)
        return twin

    def baseline_of(self, item: Item) -> System:
        return item.baseline_tax_benefit_system

    def set_baseline(self, item: Item, baseline: System) -> None:
        item.baseline_tax_benefit_system = baseline

    def set_file_baseline(self, collector: Any, baseline: System) -> None:
        collector.tax_benefit_system = baseline

    def release(self, item: Item) -> None:
        item.simulation = item.tax_benefit_system = None

    def plain_request(self, baseline: System) -> SystemRequest:
        return self._request(self.runner._get_tax_benefit_system, baseline, [], [])

    def _request(
        self, getter: Any, baseline: System, reforms: Any, extensions: Any, **inline: str
    ) -> SystemRequest:
        def build() -> System:
            # A throw-away cache: the real one would keep the system, and conftests edit it.
            with Patches().set(self.runner, "_tax_benefit_system_cache", {}):
                return getter(baseline, reforms, extensions, **inline)

        return SystemRequest(
            baseline, reform_key(reforms, inline.get("reform_key", ""), extensions), build
        )

    def serving(self, serve: Callable[[SystemRequest], System]) -> AbstractContextManager[object]:
        """Answer the runner's requests for systems in place of its own cache."""
        return self._intercepting(
            lambda getter, *arguments, **named: serve(self._request(getter, *arguments, **named))
        )

    def observing(
        self, see: Callable[[str, Callable[[], System]], System]
    ) -> AbstractContextManager[object]:
        """Pass each request through `see(key, proceed)`, and leave all caching as it is."""

        def observed(getter: Any, *arguments: Any, **named: Any) -> System:
            key = self._request(getter, *arguments, **named).key
            return see(key, lambda: getter(*arguments, **named))

        return self._intercepting(observed)

    def _intercepting(self, answer: Callable[..., System]) -> AbstractContextManager[object]:
        answering = functools.partial(answer, self.runner._get_tax_benefit_system)
        return Patches().set(self.runner, "_get_tax_benefit_system", answering)

    def watching_uncached_reforms(self, watch: Watcher) -> AbstractContextManager[object]:
        """Watch the reforms that the runner builds for one case, outside its cache."""
        return nullcontext()

    def _copies_whole_instants(self) -> bool:
        """Check whether the engine resolves every parameter as soon as an instant is asked for."""
        probe = self.node_type("", data={"leaf": {"values": {"2000-01-01": {"value": 1}}}})
        return "leaf" in vars(probe.get_at_instant("2001-01-01"))

    def watching_instant_copies(self, watch: Watcher) -> Patches:
        """Watch each copy of a whole parameter tree that is made for one instant."""
        if not self.copies_whole_instants:
            return Patches()
        original = self.node_type.get_at_instant
        to_instant = self.find("periods", "instant")

        def get_at_instant(node: Any, instant: Any) -> Any:
            if node.name or str(to_instant(instant)) in vars(node).get("_at_instant_cache", ()):
                return original(node, instant)
            with watch("instant"):
                return original(node, instant)

        return Patches().set(self.node_type, "get_at_instant", get_at_instant)

    def layers(self, system: System, baseline: System) -> list[System]:
        """Return the system and those that it was built on, without the baseline's own."""
        shared = {id(layer) for layer in _chain(baseline)}
        return [layer for layer in _chain(system) if id(layer) not in shared]

    def accepts_formula(self, function: Callable[..., Any]) -> bool:
        """Check a function's body as the engine checks each formula while it loads a country."""
        module = sys.modules.get(f"{self.package}.variables.formula_randomness")
        return module is None or module.formula_uses_randomness(function) is None

    def refresh(self, system: System, baseline: System) -> None:  # noqa: B027
        """Make a cached system behave as a fresh build would."""

    def unpin(self, baseline: System) -> None:  # noqa: B027
        """Drop the references to built systems that the engine keeps outside its runner."""

    def forget_instants(self, system: System) -> None:
        """Drop what the system has cached of `parameters(period)`."""
        vars(system).get("_parameters_at_instant_cache", {}).clear()

    def back_link(self, system: System) -> object:
        return vars(system).get("simulation", ABSENT)

    def set_back_link(self, system: System, value: object) -> None:
        if value is ABSENT:
            system.__dict__.pop("simulation", None)
        else:
            system.__dict__["simulation"] = value

    def forget_variable_modules(self, system_ids: list[int]) -> None:
        """Unregister the modules that dead systems loaded their extensions' variables from."""
        prefixes = tuple(f"{system_id}_" for system_id in system_ids)
        for name in [name for name in sys.modules if name.startswith(prefixes)]:
            if VARIABLE_MODULE.match(name):
                del sys.modules[name]


def _chain(system: System) -> Iterator[System]:
    while system is not None:
        yield system
        system = vars(system).get("baseline")
