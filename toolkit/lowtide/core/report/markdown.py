"""GitHub's Markdown, with users' text escaped."""

import re
from collections.abc import Iterable, Sequence

from lowtide.core.config.text import one_line, printable
from lowtide.core.report.document import Block, Heading, Table, Text

_CUT = "\n*The rest was cut to fit GitHub's limit. `summary.md` has all of it.*\n"
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}


def to_markdown(blocks: Iterable[Block], limit: int | None = None) -> str:
    """Render the blocks. With a `limit` in bytes, leave whole blocks off the end and say so."""
    parts: list[str] = []
    size = len(_CUT)
    for block in blocks:
        part = _render(block) + "\n\n"
        size += len(part.encode())
        if limit is not None and size > limit:
            return "".join(parts) + (_CUT if limit >= len(_CUT) else "")
        parts.append(part)
    return "".join(parts)


def _escape(text: str) -> str:
    # An underscore inside a word has no meaning, and paths are full of them.
    special = r"[\\`*\[\]|~#$!@]|(?<![^\W_])_|_(?![^\W_])|:(?=//|\w+:)|(?<=www)\.|^[-+=]"
    text = re.sub(special, lambda match: "\\" + match[0], one_line(text, 4000))
    text = re.sub(r"^(\d+)([.)] )", r"\1\\\2", text)
    return re.sub("[&<>]", lambda match: _ENTITIES[match[0]], text)


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _render(block: Block) -> str:
    if isinstance(block, Heading):
        return f"### {_escape(block.text)}"
    if isinstance(block, Text):
        return f"**{_escape(block.text)}**" if block.tone else _escape(block.text)
    if isinstance(block, Table):
        titles = [_escape(column.removesuffix(">")) for column in block.columns]
        rules = ["--:" if column.endswith(">") else "---" for column in block.columns]
        rows = [[_escape(cell) for cell in row] for row in block.rows]
        return "\n".join(map(_row, [titles, rules, *rows]))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
    return f"{fence}text\n{printable(block.text).rstrip()}\n{fence}"
