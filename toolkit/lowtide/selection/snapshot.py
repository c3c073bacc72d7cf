"""A digest of everything that a case could depend on, taken once the country has loaded."""

import functools
import os
import sys
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from lowtide.core.engines.calculations import file_of_class, formulas_of, place_of_class
from lowtide.core.engines.loaded import PROSE, SYSTEM_PROSE, LoadedCountry, TreePart
from lowtide.core.plan.files import content_digest, files_under
from lowtide.core.worker.outline import ANY_NAME, Outline, Piece
from lowtide.selection import dependencies as d
from lowtide.selection.files import ProjectFiles
from lowtide.selection.messages import DefinedFormula, DefinedVariable, Snapshot
from lowtide.selection.parameters import add_history
from lowtide.selection.recorder import Recorder
from lowtide.selection.value_digests import Values, function_of, is_project_class, key_of

# pytest runs these if a package has them.
_PACKAGE_HOOKS = {"setup_module", "teardown_module", "setUpModule", "tearDownModule"}


class SnapshotMaker:
    """Takes a snapshot. It keeps all that it looks at alive, so drop it once it has been used."""

    def __init__(
        self,
        country: LoadedCountry,
        recorder: Recorder,
        files: ProjectFiles,
        known: Mapping[str, str],
        *,
        describes: bool,
    ) -> None:
        """Prepare a snapshot.

        `known` has the digest of each file in the packages and test folders.
        """
        self._country, self._recorder, self._files, self._known = country, recorder, files, known
        self._name_of = functools.cache(files.name)
        self._values = Values(files, country, d.digest(repr(sorted(known.items()))))
        self._snapshot, self._describes = Snapshot(), describes
        self._digests = self._snapshot.digests
        self._whole_outline = functools.lru_cache(1)(Outline)

    def take(self, plugins: Iterable[object]) -> Snapshot:
        country, values = self._country, self._values
        is_ours = functools.cache(lambda kind: is_project_class(kind, self._name_of))
        for part in country.tree_parts(is_ours):
            add_history(self._snapshot.parameters, part, values.digest)
            self._define_parameter(part)
            if part.error:
                # The engine works out every parameter for a date, whichever one a case reads.
                self._digests[f"{d.LOADING}the error in parameter {part.name}"] = part.error
        for path in files_under(str(country.engine_folder)):
            if path.endswith(".py") and not self._name_of(path):
                name = os.path.relpath(path, country.engine_folder.parent)
                self._digests[f"{d.LOADING}the engine's {name}"] = content_digest(path)
        self._variables()
        self._system()
        self._code({self._file_of(plugin) for plugin in plugins})
        for dependency in self._recorder.loading.others:
            if dependency.startswith(d.ENVIRONMENT):
                continue
            is_unknown = dependency.startswith(d.ALWAYS)
            self._digests[d.LOADING + dependency] = (
                d.UNSTABLE if is_unknown else self._files.digest(dependency)
            )
        self._snapshot.opened_by_the_loader = sorted(self._recorder.opened_by_the_loader)
        self._snapshot.aliases = values.aliases()
        return self._snapshot

    def _variables(self) -> None:
        for name, variable in self._country.variables.items():
            self._digests[d.VARIABLE + name] = self._values.digest(
                [variable, type(variable).__mro__]
            )
            for key in PROSE:
                self._digests[f"{d.DESCRIPTION}{name}.{key}"] = d.digest(
                    repr(getattr(variable, key, None))
                )
            if self._describes:
                self._snapshot.variables[name] = DefinedVariable(
                    self._name_of(file_of_class(variable)) or "",
                    self._country.settings_of(variable),
                )
            self._define_formulas(name, variable)
            for code in (getattr(each, "__code__", None) for each in variable.formulas.values()):
                if code and (file := self._name_of(code.co_filename)):
                    self._snapshot.formulas.setdefault(d.function(file, code.co_qualname), name)
        each = [self._digests[d.VARIABLE + name] for name in self._country.variables]
        self._digests[d.EVERY_VARIABLE] = d.digest(repr(each))

    def _define_formulas(self, name: str, variable: Any) -> None:
        for formula in formulas_of(variable):
            function, code = function_of(formula, self._name_of), formula.code
            path, line = (
                (code.co_filename, code.co_firstlineno)
                if code and function
                else place_of_class(variable)
            )
            if file := self._name_of(path):
                key = key_of(name, formula, self._name_of)
                self._snapshot.definitions.formulas.append(
                    DefinedFormula(key, name, formula.start, file, line, function)
                )

    def _define_parameter(self, part: TreePart) -> None:
        definitions, (name, bracket, _) = self._snapshot.definitions, part.name.partition("[")
        if part.uprated_by and part.kind == "leaf":
            definitions.uprates.setdefault(part.uprated_by, []).append(name)
        if part.kind == "leaf" and (written := self._recorder.written_dates.get(part.name)):
            start = next((str(date) for date, _ in part.content if date <= written), written)
            known, known_start = definitions.latest.get(name, ("", ""))
            # Of two copies of a parameter, only one may have had its dates moved.
            if written > known or (written == known and start < known_start):
                definitions.latest[name] = written, start
        # One with no file was filled in by the engine.
        is_written = part.kind in ("leaf", "scale") and part.file and not bracket
        if is_written and (file := self._name_of(os.path.abspath(str(part.file)))):
            others = definitions.parameters.setdefault(file, {}).setdefault(name, [])
            others += sorted(part.names.difference([name], others))

    def _system(self) -> None:
        country, digest = self._country, self._values.digest

        def is_the_projects(function: FunctionType) -> bool:
            return bool(self._name_of(function.__code__.co_filename))

        classes = sorted(country.classes_of_parameters, key=lambda kind: kind.__qualname__)
        for name, value in (
            *country.system_parts(),
            *country.engine_attributes(is_the_projects),
            *((kind.__qualname__, kind) for kind in classes),
        ):
            key = f"{d.LOADING}the value of {name}"
            self._digests[key] = d.digest(
                self._digests.get(key, "") + digest(value, name.rpartition(".")[2])
            )
        for name, value in country.system_prose():
            self._digests[f"{d.DESCRIPTION}{d.THE_SYSTEM}.{name}"] = digest(value)

    def _code(self, plugins: Collection[str | None]) -> None:
        ran: dict[str, list[str]] = {}
        for path, name in self._recorder.loading.functions:
            ran.setdefault(path, []).append(name)
        unloaded = (self._files.path(name) for name in self._known if name.endswith(".py"))
        for path in dict.fromkeys([*ran, *unloaded]):
            file = self._name_of(path) or path
            outline = Outline.without_code(path, self._recorder.store)
            namespace = self._recorder.namespaces.get(path)
            for name, piece in outline.pieces.items():
                self._piece(d.function(file, name), piece, namespace, path)
                words = self._snapshot.words[d.function(file, name)]
                words += [original for original, alias in outline.renamed if alias in words]
            if namespace is not None:
                self._digests[d.TOP_LEVEL + file] = self._values.digest_of_globals(namespace)
            if path in plugins or not _PACKAGE_HOOKS.isdisjoint(namespace or ()):
                # pytest finds a hook or a fixture by its name, so even a new one is in use.
                whole = [piece.digest for piece in outline.pieces.values()]
                self._digests[f"{d.LOADING}{d.FILE}{file}"] = d.digest(repr(whole))
            for name in sorted(ran.get(path, ()), key=lambda name: "<lambda>" in name):
                self._ran_while_loading(path, name, outline, namespace or {})

    def _piece(self, name: str, piece: Piece, namespace: dict[str, Any] | None, path: str) -> None:
        self._digests[name] = piece.digest
        words = piece.words
        if namespace is not None:
            # A name that its module does not have is a local.
            words = words - piece.names.difference(piece.attributes, namespace)
            if constants := self._constants_of(piece, namespace, with_engine_data=True):
                self._digests[d.CONSTANTS_OF + name] = d.digest(repr(constants))
            if constants and self._describes:
                exact = [pair for pair in constants if pair[1] not in self._values.inexact]
                self._snapshot.exact_constants[name] = d.digest(repr(exact))
        # As an attribute, to tell reading a variable's label from giving it one.
        words = words | {
            f".{word}" for word in piece.attributes.intersection((*PROSE, *SYSTEM_PROSE))
        }
        if ANY_NAME in words:
            own = [d.module_word(path)] if piece.reaches_any_global else []
            words = words | {ANY_NAME + word for word in (*words, *own)}
        self._snapshot.words[name] = list(words)

    def _ran_while_loading(
        self, path: str, ran: str, outline: Outline, namespace: dict[str, Any]
    ) -> None:
        file = self._name_of(path) or path
        if (name := outline.piece_of(ran)) is None:
            self._digests[f"{d.LOADING}{d.FILE}{file}"] = self._files.digest(d.FILE + file)
            return
        key, is_a_lambda = d.LOADING + d.function(file, name), "<lambda>" in ran
        if name != ran and not is_a_lambda:
            return  # A class's body or a comprehension, which its piece covers.
        if ran == d.MODULE and outline.only_defines:
            return
        outline = self._whole_outline(path)
        piece = outline.pieces[name] if is_a_lambda else outline.effects(name, namespace)
        if piece.tokens:
            # What it made of parameters and variables shows in the digests of those.
            constants = self._constants_of(piece, namespace, with_engine_data=False)
            self._digests[key] = d.digest(piece.digest + repr(constants))

    def _constants_of(
        self, piece: Piece, namespace: dict[str, Any], *, with_engine_data: bool
    ) -> list[tuple[str, str]]:
        """Return the name and the digest of each global that a piece uses."""
        return [
            (name, self._values.digest(value, name, with_engine_data=with_engine_data))
            for name, value in self._values.used(namespace, piece, with_source=with_engine_data)
        ]

    def _file_of(self, plugin: object) -> str | None:
        module = (
            plugin if isinstance(plugin, ModuleType) else sys.modules.get(type(plugin).__module__)
        )
        return getattr(module, "__file__", None)
