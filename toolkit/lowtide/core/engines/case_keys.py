"""Which keys the installed engine takes in a case, read from its source without importing it."""

import ast
import importlib.util
from pathlib import Path

from lowtide.core.plan.keys import OPENFISCA

_COMMON = {"name", "description", "keywords", "period", "input", "output", "reforms", "extensions"}
_COMMON |= {"absolute_error_margin", "relative_error_margin"}


def case_keys(engine: str) -> set[str]:
    """Return the keys that the installed engine takes, or else its newest known release."""
    spec = importlib.util.find_spec(engine)
    runner = (
        Path(spec.origin).with_name("tools") / "test_runner.py" if spec and spec.origin else None
    )
    if runner and runner.is_file():
        for node in ast.parse(runner.read_bytes()).body:
            # OpenFisca lists keywords too, but it enforces the fields of this class.
            if engine == OPENFISCA and isinstance(node, ast.ClassDef) and node.name == "Test":
                return {
                    ast.unparse(each.target)
                    for each in node.body
                    if isinstance(each, ast.AnnAssign)
                }
            is_listing = (
                isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "TEST_KEYWORDS"
            )
            if engine != OPENFISCA and is_listing and isinstance(node, ast.Assign):
                return set(ast.literal_eval(node.value))
    return _COMMON | ({"parameters", "max_spiral_loops"} if engine == OPENFISCA else set())
