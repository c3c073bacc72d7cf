"""Compare two versions of a Python file, to see whether only function bodies differ."""

import ast
from typing import Any

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def edited_functions(old: bytes, new: bytes) -> set[str] | None:
    """Return the outermost functions whose bodies differ, or None if anything else does."""
    try:
        (old_rest, old_bodies), (new_rest, new_bodies) = _split(old), _split(new)
    except (SyntaxError, ValueError, RecursionError):
        return None
    if old_rest != new_rest:
        return None
    return {name for name, bodies in new_bodies.items() if bodies != old_bodies[name]}


def _split(source: bytes) -> tuple[str, dict[str, list[str]]]:
    """Return a dump of the file without its functions' bodies, and a dump of each body."""
    tree = ast.parse(source)
    bodies: dict[str, list[str]] = {}

    def take_bodies(node: Any, prefix: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, _FUNCTIONS):
                bodies.setdefault(prefix + child.name, []).append(
                    repr([*map(ast.dump, child.body)])
                )
                # A docstring is an attribute of the function, and no part of its code.
                child.body = child.body[:1] if ast.get_docstring(child) is not None else []
            else:
                take_bodies(
                    child, f"{prefix}{child.name}." if isinstance(child, ast.ClassDef) else prefix
                )

    take_bodies(tree, "")
    return ast.dump(tree), bodies
