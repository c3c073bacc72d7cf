"""Read as much of a YAML test file as planning needs. The engine reads the rest."""

import bisect
import functools
import hashlib
import importlib
import math
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from lowtide.core.config.quantities import MIB
from lowtide.core.plan.keys import CaseOutline

MAX_BYTES = 32 * MIB
MAX_DEPTH = 100
_MOST_LINES_SHOWN = 80
MAX_ALIASED_NODES = 5_000_000
LINE_END = re.compile(r"\r\n|[\r\n\x85\u2028\u2029]")
"""Matches whatever YAML counts as the end of a line."""

_ENDS_A_LINE_ONLY_IN_YAML = re.compile(r"[\x85\u2028\u2029]")

Fields = dict[str, tuple[Node, Node]]
"""The nodes of a mapping's keys and values."""

Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_READ_KEYS = ("name", "keywords", "reforms", "extensions")
_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

_Size = tuple[int, int, int]
"""How many nodes, levels and bytes of text a node has once its aliases are expanded."""
# A tower of powers could take for ever.
_IS_ARITHMETIC = re.compile(r"(?=.*(\d|True|False))(?!.*\*\*.*\*\*)", re.DOTALL)


@dataclass
class UnreadableError(Exception):
    line: int
    reason: str


@dataclass
class _BadNodeError(Exception):
    marked: Any
    reason: str


def line_in(text: str, mark: Any) -> int:
    """Return the number that an editor gives the line of a YAML mark, counting from 1."""
    return int(mark.line) + 1 - bisect.bisect_left(_false_line_ends(text), mark.line)


@functools.lru_cache(maxsize=1)
def _false_line_ends(text: str) -> list[int]:
    """Return the lines, as YAML counts them, that end where an editor goes on."""
    if text.isascii() or not _ENDS_A_LINE_ONLY_IN_YAML.search(text):
        return []
    return [n for n, end in enumerate(LINE_END.findall(text)) if end[0] not in "\r\n"]


def read_cases(path: Path) -> list[tuple[int, CaseOutline]]:
    """Return each case's line and outline, in the file's order."""
    with composed(path) as (text, loader, nodes):
        return [(line_in(text, node.start_mark), _outline(loader, node)) for node in nodes]


def case_digests(path: Path) -> list[str]:
    """Digest each case in a way that ignores comments and layout."""

    def plain(node: Node) -> object:
        if type(node) is ScalarNode:
            return node.tag, node.value
        return node.tag, [plain(child) for child in _children(node)]

    try:
        with composed(path) as (_, _, nodes):
            return [hashlib.sha256(ascii(plain(node)).encode()).hexdigest()[:16] for node in nodes]
    except UnreadableError:
        return []


def text_of_case(path: Path, index: int) -> str:
    """Return the lines of one case as they are written, cut to what a report has room for."""
    lines = next(iter(_lines_of_each_case(path)[index:]), [])
    more = ["..."] if len(lines) > _MOST_LINES_SHOWN else []
    return "\n".join([*(line[:300] for line in lines[:_MOST_LINES_SHOWN]), *more]).rstrip()


@functools.lru_cache(maxsize=1)
def _lines_of_each_case(path: Path) -> list[list[str]]:
    try:
        with composed(path) as (text, _, nodes):
            lines, starts = LINE_END.split(text), [node.start_mark.line for node in nodes]
    except UnreadableError:
        return []
    ends = [*starts[1:], len(lines)]
    return [lines[start : max(end, start + 1)] for start, end in zip(starts, ends, strict=False)]


@contextmanager
def composed(path: Path) -> Iterator[tuple[str, Any, list[Node]]]:
    """Parse a file within the limits, and give its text, its loader and its cases' nodes."""
    text = _read_text(path)
    loader = Loader(text)
    try:
        _refuse_deep_source(text)
        root = loader.get_single_node()
        if root is None:
            raise UnreadableError(1, "the file is empty: expected a case or a list of cases")
        _Inspection(loader).size_of(root, 0)
        yield text, loader, root.value if isinstance(root, SequenceNode) else [root]
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        reason = " ".join(filter(None, [error.context, error.problem]))
        if error.context_mark and mark and error.context_mark.line != mark.line:
            reason += f" (in what starts on line {line_in(text, error.context_mark)})"
        raise UnreadableError(line_in(text, mark) if mark else 1, reason) from None
    except _BadNodeError as error:
        raise UnreadableError(line_in(text, error.marked.start_mark), error.reason) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise UnreadableError(line, error.reason) from None
    finally:
        loader.dispose()


def fields_of(loader: Any, node: Node) -> Fields:
    if not isinstance(node, MappingNode):
        return {}
    loader.flatten_mapping(node)
    return {str(key.value): (key, value) for key, value in node.value}


def _read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnreadableError(1, f"the file is larger than {MAX_BYTES // MIB} MiB")
        return path.read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise UnreadableError(1, error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise UnreadableError(line, "the text is not UTF-8: save the file as UTF-8") from None


def _refuse_deep_source(text: str) -> None:
    """Stop nesting that would overflow the C composer's stack before `_Inspection` could see it.

    Each level takes a bracket or a column of indentation, so most files can skip this pass.
    """
    if text.count("[") + text.count("{") < 1000 and not re.search(r"[ \t?:-]{1000}", text):
        return
    depth = 0
    for event in yaml.parse(text, Loader=Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            depth += 1
            if depth > MAX_DEPTH:
                raise _BadNodeError(event, _TOO_DEEP)
        elif isinstance(event, yaml.CollectionEndEvent):
            depth -= 1


class _Inspection:
    """One walk over a document, in time proportional to its text, to enforce the limits."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        self._seen: dict[int, _Size | None] = {}
        self._aliased = 0

    def size_of(self, node: Node, depth: int) -> _Size:
        if id(node) in self._seen:
            return self._expand(node, depth)
        if depth >= MAX_DEPTH:
            raise _BadNodeError(node, _TOO_DEEP)
        self._seen[id(node)] = None
        size = height = text = 0
        for child in _children(node):
            if type(child) is ScalarNode:
                size += 1
                text += len(child.value if child.value.isascii() else child.value.encode())
                if child.tag == "tag:yaml.org,2002:timestamp":
                    _construct(self._loader, child)
            else:
                child_size, child_height, child_text = self.size_of(child, depth + 1)
                size += child_size
                text += child_text
                height = max(height, child_height)
        if text > MAX_BYTES:
            reason = f"aliases expand to more than {MAX_BYTES // MIB} MiB of text"
            raise _BadNodeError(node, reason)
        self._seen[id(node)] = measures = (size + 1, height + 1, text)
        return measures

    def _expand(self, node: Node, depth: int) -> _Size:
        measures = self._seen[id(node)]
        if measures is None:
            raise _BadNodeError(node, "an alias refers to the value that contains it")
        self._aliased += measures[0]
        if self._aliased > MAX_ALIASED_NODES:
            reason = f"aliases expand to more than {MAX_ALIASED_NODES:,} values"
            raise _BadNodeError(node, reason)
        if depth + measures[1] > MAX_DEPTH:
            raise _BadNodeError(node, _TOO_DEEP)
        return measures


def _children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, SequenceNode) else []


def _outline(loader: Any, node: Node) -> CaseOutline:
    if not isinstance(node, MappingNode):
        raise _BadNodeError(node, "a case must be a mapping, with keys such as 'output'")
    fields = dict(_entries(loader, node))
    inputs = fields.get("input")
    entries = _entries(loader, inputs) if isinstance(inputs, MappingNode) else ()
    return CaseOutline(
        keys=frozenset(fields),
        filled=frozenset(key for key, value in fields.items() if _is_filled(value)),
        values={key: _construct(loader, fields[key]) for key in _READ_KEYS if key in fields},
        dotted={key: _construct(loader, value) for key, value in entries if "." in key},
    )


def _entries(loader: Any, node: MappingNode) -> Iterator[tuple[str, Node]]:
    loader.flatten_mapping(node)
    return ((key.value, value) for key, value in node.value if isinstance(key, ScalarNode))


def _is_filled(node: Node) -> bool:
    return bool(node.value) and node.tag != "tag:yaml.org,2002:null"


def _construct(loader: Any, node: Node) -> Any:
    try:
        return loader.construct_object(node, deep=True)
    except (ValueError, KeyError, AttributeError) as error:
        shown = repr(node.value) if isinstance(node, ScalarNode) else "this value"
        raise _BadNodeError(node, f"cannot read {shown}: {error}") from None


def key_of(keys: tuple[object, ...]) -> str:
    """Name an expected value by the keys that lead to it from the case's `output`."""
    return ": ".join(map(str, keys))


def case_with_other_outputs(path: Path, index: int, other: Path, other_index: int) -> str:
    """Return the text of a file with one case, whose expected values come from another case."""
    with composed(path) as (_, loader, nodes), composed(other) as (_, other_loader, other_nodes):
        outputs = fields_of(other_loader, other_nodes[other_index]).get("output")
        fields = fields_of(loader, nodes[index]) | ({"output": outputs} if outputs else {})
    return str(yaml.serialize(MappingNode(nodes[index].tag, [*fields.values()])))


def evaluate(text: str) -> float | bool | None:
    """Return the expression's value, or None if the text is not one, as a name or a date is not."""
    if not _IS_ARITHMETIC.match(text):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            # Both engines depend on numexpr. Without one of them, expressions are not judged.
            value = importlib.import_module("numexpr").evaluate(text, {}, {}).item()
    except Exception:
        return None
    return value if isinstance(value, int | float) and not math.isnan(value) else None


def with_value(loader: Any, node: Node | None, keys: Sequence[Any], value: Any) -> Node:
    """Return a copy of a node that has a value under these keys. The rest keeps its spelling."""
    if not keys:
        spelt = yaml.compose(yaml.safe_dump(value, default_flow_style=True))
        assert spelt
        return spelt
    if isinstance(node, SequenceNode):
        items = [*node.value]
        items[keys[0]] = with_value(loader, items[keys[0]], keys[1:], value)
        return SequenceNode(node.tag, items, flow_style=node.flow_style)
    fields = fields_of(loader, node) if node else {}
    old = fields.get(str(keys[0]))
    key = old[0] if old else with_value(loader, None, (), keys[0])
    fields[str(keys[0])] = key, with_value(loader, old[1] if old else None, keys[1:], value)
    style = getattr(node, "flow_style", False)
    return MappingNode("tag:yaml.org,2002:map", [*fields.values()], flow_style=style)
