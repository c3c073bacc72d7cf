"""Notice when Python runs cached bytecode that its source no longer matches.

Python takes a `.pyc` for current if the source has the same size and was saved in the same second.
"""

import ast
import warnings
from pathlib import Path
from types import FrameType

from lowtide.core.plan.files import written_at
from lowtide.core.worker import internals


def is_stale(frame: FrameType) -> bool:
    """Check the top level of a module that is about to run against its file."""
    code, cached = frame.f_code, frame.f_globals.get("__cached__")
    is_rewritten = "@pytest_ar" in code.co_names
    # Bytecode that was written after the source last changed is current.
    is_suspect = cached and 0 < written_at(cached) <= written_at(code.co_filename)
    if not (is_suspect or is_rewritten):
        return False
    source = Path(code.co_filename).read_bytes()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(source)
            if is_rewritten:
                internals.rewrite_asserts(tree, source, code.co_filename)
            return compile(tree, code.co_filename, "exec", dont_inherit=True) != code
    except SyntaxError:
        return True
