"""Find the plausible mistakes that could be made in the statements of a function."""

import ast
import copy
from collections.abc import Container, Iterator
from enum import IntEnum, auto
from typing import Any, NamedTuple

from lowtide.core.config.text import one_line

LIMITS = {"min_": "max_", "max_": "min_", "minimum": "maximum", "maximum": "minimum"}
_OPPOSITES = LIMITS | {"ceil": "floor", "floor": "ceil", "any": "all", "all": "any"}
_BOUNDS: dict[type, type] = {ast.Lt: ast.LtE, ast.LtE: ast.Lt, ast.Gt: ast.GtE, ast.GtE: ast.Gt}
_OPERATORS: dict[type, type] = {
    ast.BitAnd: ast.BitOr,
    ast.BitOr: ast.BitAnd,
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
}
_SIGNS = dict(zip([*_BOUNDS, *_OPERATORS], ["<", "<=", ">", ">=", "&", "|", "+", "-"], strict=True))
_LONGEST_QUOTE = 70


class Kind(IntEnum):
    """The mistakes of one line are tried in this order."""

    A_BOUND = auto()
    AS_BEFORE = auto()
    SOMETHING_DROPPED = auto()
    THE_OPPOSITE = auto()


class Mistake(NamedTuple):
    kind: Kind
    line: int
    what: str
    node: ast.expr
    replacement: ast.expr


def functions_in(node: Any, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    """Yield each function at or inside a node, with the qualified name that Python gives it."""
    if isinstance(node, ast.FunctionDef):
        yield prefix + node.name, node
    steps = {ast.FunctionDef: ".<locals>.", ast.ClassDef: "."}
    inner = prefix + node.name + steps[type(node)] if type(node) in steps else prefix
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield from functions_in(child, inner)


def mistakes_in(
    function: ast.FunctionDef, before: ast.FunctionDef | None, edited_lines: Container[int]
) -> Iterator[Mistake]:
    """Yield the mistakes of what is new in a function, and of each direct use of a new result."""
    old = [x for x in _statements_of(before) if _expression_of(x)] if before else []
    own = [x for x in _statements_of(function) if _expression_of(x)]
    same = {_content(x) for x in old} & {_content(x) for x in own}
    gone = {_target(x): _expression_of(x) for x in old if _content(x) not in same}
    lost = _assigned(before) - _assigned(function) if before else set()
    results: set[str] = set()
    for statement in own:
        expression, is_new = _expression_of(statement), _content(statement) not in same
        earlier = gone.get(_target(statement)) if is_new else None
        if earlier and lost.isdisjoint(x.id for x in ast.walk(earlier) if isinstance(x, ast.Name)):
            what = f"the line as it was, with {_quoted(earlier)}"
            lines = range(statement.lineno, (statement.end_lineno or 0) + 1)
            line = next((x for x in lines if x in edited_lines), statement.lineno)
            yield Mistake(Kind.AS_BEFORE, line, what, expression, earlier)
        for node in ast.walk(expression):
            operands = (getattr(each, "id", "") for each in ast.iter_child_nodes(node))
            uses_a_result = not results.isdisjoint(operands)
            for mistake in _mistakes_of(node):
                if uses_a_result or (is_new and mistake.line in edited_lines):
                    yield mistake
        if is_new:
            results |= _assigned(statement) if not isinstance(statement, ast.If) else set()
            if isinstance(statement, ast.AugAssign) and type(statement.op) in (ast.Add, ast.Sub):
                yield _dropping(expression, expression, ast.Constant(0))


def with_mistake(lines: list[bytes], top: ast.stmt, mistake: Mistake) -> str:
    """Return the text of a top-level statement with a mistake in it."""
    node: Any = mistake.node
    start = [
        *lines[first_line(top) - 1 : node.lineno - 1],
        lines[node.lineno - 1][: node.col_offset],
    ]
    end = [
        lines[node.end_lineno - 1][node.end_col_offset :],
        *lines[node.end_lineno : top.end_lineno],
    ]
    # The number of lines stays the same, so that what follows stays where it is.
    middle = "(" + ast.unparse(mistake.replacement) + "\n" * (node.end_lineno - node.lineno) + ")"
    return b"".join([*start, middle.encode(), *end]).decode("utf-8-sig", "replace")


def texts_behind(function: ast.FunctionDef, line: int) -> Iterator[str]:
    """Yield the texts, such as variables' names, that a line's values come from, nearest first."""
    needed: set[str] = set()
    for statement in reversed([x for x in _statements_of(function) if _expression_of(x)]):
        is_the_line = statement.lineno <= line <= (_expression_of(statement).end_lineno or 0)
        if is_the_line or needed & _assigned(statement):
            for node in ast.walk(_expression_of(statement)):
                needed |= {node.id} if isinstance(node, ast.Name) else set()
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield node.value


def first_line(statement: ast.stmt) -> int:
    return min(each.lineno for each in [statement, *getattr(statement, "decorator_list", ())])


def _mistakes_of(node: ast.AST) -> Iterator[Mistake]:
    match node:
        case ast.Compare(ops=[operator]) if other := _BOUNDS.get(type(operator)):
            what = f"`{_SIGNS[other]}` in place of `{_SIGNS[type(operator)]}`"
            yield Mistake(Kind.A_BOUND, node.lineno, what, node, _copy(node, ops=[other()]))
        case ast.BinOp():
            yield from _of_an_operator(node)
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            yield from _of_a_call(node, name)
        case ast.List(elts=[_, _, *_] as entries):
            if all(isinstance(x, ast.Constant) and isinstance(x.value, str) for x in entries):
                for entry in entries:
                    rest = [each for each in entries if each is not entry]
                    yield _dropping(entry, node, _copy(node, elts=rest))


def _of_an_operator(node: ast.BinOp) -> Iterator[Mistake]:
    left, operator, right = node.left, type(node.op), node.right
    if operator in _OPERATORS or operator is ast.Mult:
        yield _dropping(right, node, left)
        # In a chain, what is on the left is dropped part by part.
        is_a_chain = isinstance(left, ast.BinOp) and type(left.op) in (operator, ast.Sub)
        if not is_a_chain and operator is not ast.Sub:
            yield _dropping(left, node, right)
    if other := _OPERATORS.get(operator):
        what = f"`{_SIGNS[other]}` in place of `{_SIGNS[operator]}` before {_quoted(right)}"
        yield Mistake(Kind.THE_OPPOSITE, right.lineno, what, node, _copy(node, op=other()))


def _of_a_call(node: ast.Call, name: str) -> Iterator[Mistake]:
    arguments = node.args
    if name in LIMITS and len(arguments) == 2:
        for kept, part in (arguments, arguments[::-1]):
            if not isinstance(kept, ast.Constant):
                yield _dropping(part, node, kept, f" from `{name}`")
    if name == "where" and len(arguments) == 3:
        swapped = _copy(node, args=[arguments[0], arguments[2], arguments[1]])
        what = "the arms of `where` being swapped"
        yield Mistake(Kind.THE_OPPOSITE, node.lineno, what, node, swapped)
    if other := _OPPOSITES.get(name):
        opposite = _copy(node, func=_copy(node.func, id=other, attr=other))
        what = f"`{other}` in place of `{name}`"
        yield Mistake(Kind.THE_OPPOSITE, node.lineno, what, node, opposite)


def _dropping(part: ast.expr, node: ast.expr, rest: ast.expr, where: str = "") -> Mistake:
    what = f"dropping {_quoted(part)}{where}"
    return Mistake(Kind.SOMETHING_DROPPED, part.lineno, what, node, rest)


def _copy(node: ast.expr, **fields: Any) -> ast.expr:
    vars(twin := copy.copy(node)).update(fields)
    return twin


def _statements_of(node: ast.AST) -> Iterator[ast.stmt]:
    """Yield a function's own statements, without those of the functions and classes inside it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt) and not isinstance(child, ast.FunctionDef | ast.ClassDef):
            yield child
            yield from _statements_of(child)


def _expression_of(statement: Any) -> Any:
    if isinstance(statement, ast.Assign | ast.AugAssign | ast.AnnAssign | ast.Return):
        return statement.value
    return statement.test if isinstance(statement, ast.If) else None


def _target(statement: Any) -> str:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", ast.Pass())]
    return type(statement).__name__ + ast.dump(targets[0])


def _content(statement: ast.stmt) -> str:
    return _target(statement) + ast.dump(_expression_of(statement))


def _assigned(function: ast.AST) -> set[str]:
    names = (each for each in ast.walk(function) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _quoted(node: ast.AST) -> str:
    return f"`{one_line(ast.unparse(node), _LONGEST_QUOTE)}`"
