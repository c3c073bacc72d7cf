"""Find the cases that check less than they seem to, and those that the engine would refuse."""

import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lowtide.checks.lint.weak_outputs import MARGINS, Fault, OutputRules
from lowtide.core.plan import casefile
from lowtide.core.plan.case_search import IGNORE_COMMENT
from lowtide.core.plan.ended_variables import why_dropped
from lowtide.core.plan.keys import OPENFISCA
from lowtide.core.results.events import Finding

_NULL, _MERGE = (f"tag:yaml.org,2002:{name}" for name in ("null", "merge"))
_ONLY_WORDS = ("name", "description", "keywords")
# Some releases accept these in a case, and all of them read only the command's options.
_NEVER_READ = ("only_variables", "ignore_variables")


class Linter:
    """Remembers every case that it has read, so that it can tell of a later one's twin."""

    def __init__(self, engine: str, keys: Collection[str], ends: Mapping[str, str]) -> None:
        """Prepare to lint one batch. `ends` has the last date of each variable that has one."""
        self._ends = ends
        self._is_openfisca = engine == OPENFISCA
        self._keys = keys
        self._seen: dict[int, str] = {}
        self.cases = 0

    def check(self, path: Path, name: str) -> Iterator[Finding]:
        try:
            with casefile.composed(path) as (text, loader, cases):
                self._text = text
                # Before merge keys are resolved, which would repeat the keys that they override.
                self._repeats: list[Fault] = []
                self._marks: dict[int, int] = {}
                marks = [self._mark(case) for case in cases]
                faults = [(fault, "") for fault in self._repeats]
                for case, mark in zip(cases, marks, strict=True):
                    found = self._check_case(loader, case, mark, name)
                    faults += [(fault, _name_of(loader, case)) for fault in found]
        except casefile.UnreadableError as error:
            yield Finding("refused", name, error.line, error.reason)
            return
        self.cases += len(cases)
        off = _switched_off(text, list(map(self._line, cases))) if faults else {}
        for (rule, node, message, variable), title in faults:
            if not {rule, "*"} & off.get(self._line(node), set()):
                yield Finding(rule, name, self._line(node), message, variable, case=title)

    def _line(self, node: Node) -> int:
        return casefile.line_in(self._text, node.start_mark)

    def _mark(self, node: Node, depth: int = 0) -> int:
        """Return a key for the content of a node, and note each key that a mapping repeats."""
        if depth and id(node) in self._marks:
            return self._marks[id(node)]
        if not isinstance(node, MappingNode):
            children = node.value if isinstance(node, SequenceNode) else [node]
            return hash(
                tuple(c.value if type(c) is ScalarNode else self._mark(c, 1) for c in children)
            )
        pairs = [
            (str(key.value), value.value if type(value) is ScalarNode else self._mark(value, 1))
            for key, value in node.value
        ]
        if len(dict(pairs)) < len(pairs):
            self._note_repeats(node)
        if not depth:
            return hash(frozenset(pair for pair in pairs if pair[0] not in _ONLY_WORDS))
        self._marks[id(node)] = mark = hash(tuple(pairs))
        return mark

    def _note_repeats(self, node: MappingNode) -> None:
        seen = set()
        for key, _ in node.value:
            # OpenFisca compares the keys as they are written, and PolicyEngine as they are read.
            identity = str(key.value), self._is_openfisca or key.tag
            if identity in seen and (self._is_openfisca or key.tag != _MERGE):
                self._repeats.append(Fault("refused", key, f"the key {key.value!r} is given twice"))
            seen.add(identity)

    def _check_case(self, loader: Any, case: Node, mark: int, name: str) -> Iterator[Fault]:
        if not isinstance(case, MappingNode):
            yield Fault("refused", case, "a case must be a mapping, with keys such as 'output'")
            return
        fields = casefile.fields_of(loader, case)
        yield from self._check_keys(fields)
        rules = OutputRules(loader, case, is_openfisca=self._is_openfisca)
        if not rules.outputs:
            yield Fault("no-output", fields.get("output", (case,))[0], "this case checks no output")
        elif mark in self._seen:
            yield Fault("duplicate-case", case, f"same inputs and outputs as {self._seen[mark]}")
        else:
            self._seen[mark] = f"{name}:{self._line(case)}"
        yield from rules.faults()
        # A reform may give a variable another end.
        if self._ends and "input" in fields and "reforms" not in fields:
            period = fields["period"][1].value if "period" in fields else None
            yield from self._dropped_inputs(loader, fields["input"][1], period)

    def _dropped_inputs(self, loader: Any, node: Node, period: object) -> Iterator[Fault]:
        for name, (key, value) in casefile.fields_of(loader, node).items():
            if name not in self._ends:
                yield from self._dropped_inputs(loader, value, period)
                continue
            for when in casefile.fields_of(loader, value) or [str(period)]:
                if text := why_dropped(name, when, self._ends[name]):
                    yield Fault("input-dropped", key, text, name)

    def _check_keys(self, fields: casefile.Fields) -> Iterator[Fault]:
        for name, (key, value) in fields.items():
            if name not in self._keys:
                yield Fault("refused", key, f"the engine takes no key {name!r} in a case")
            elif name in _NEVER_READ:
                text = f"the engine ignores {name!r} in a case, and checks every output"
                yield Fault("ignored-key", key, text)
            elif wanted := self._wanted(name, value):
                yield Fault("refused", key, f"{name!r} must be {wanted}")

    def _wanted(self, name: str, value: Node) -> str | None:
        is_null = value.tag == _NULL
        if name in ("input", "output") and not (is_null or isinstance(value, MappingNode)):
            return "a mapping"
        if name in ("reforms", "extensions") and (is_null or isinstance(value, MappingNode)):
            return "a name, or a list of names"
        if self._is_openfisca or is_null:
            return None
        if name == "keywords" and not isinstance(value, SequenceNode):
            return "a list"
        items = value.value if isinstance(value, SequenceNode) else [value]
        if name in MARGINS and not all(x.tag.endswith((":int", ":float", ":bool")) for x in items):
            return "a number, written as YAML reads one: 0.001 or 1.0e-3"
        return None


def _name_of(loader: Any, case: Node) -> str:
    _, name = casefile.fields_of(loader, case).get("name", (None, None))
    return name.value if isinstance(name, ScalarNode) else ""


def _switched_off(text: str, starts: list[int]) -> dict[int, set[str]]:
    """Return the rules that a comment turns off, for each line of the case that it belongs to."""
    if not IGNORE_COMMENT.search(text):
        return {}
    lines, tops = re.split(r"\r\n?|\n", text), []
    for start in starts:
        while start > 1 and lines[start - 2].startswith("#"):
            start -= 1
        tops.append(start)
    off: dict[int, set[str]] = {}
    for top, end in zip(tops, [*tops[1:], len(lines) + 1], strict=True):
        named = IGNORE_COMMENT.findall("\n".join(lines[top - 1 : end - 1]))
        rules = {rule.strip() for names in named for rule in (names or "*").split(",")}
        off |= dict.fromkeys(range(top, end), rules)
    return off
