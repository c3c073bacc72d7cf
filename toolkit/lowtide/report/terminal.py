"""Print to a terminal or a CI log, where users' text must never act as a command."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table as RichTable
from rich.text import Text as RichText

from lowtide.report.document import Block, Heading, Table, Text, one_line, printable

_STYLES = {"good": "bold green", "bad": "bold red", "": ""}
# A log has no edge, and wrapping would only break paths and tables.
_LOG_WIDTH = 400


def inert(text: str) -> str:
    """GitHub obeys a line that starts with `::`, even indented, and `##[` anywhere in one."""
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1\\::", text).replace("##[", "##\\[")


def say(text: str, stream: TextIO | None = None) -> None:
    emit(inert(printable(text)) + "\n", stream)


def emit(text: str, stream: TextIO | None = None) -> None:
    stream = stream or sys.stdout
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        # The reader has gone, as after `| head`. The run and its files still matter.
        with contextlib.suppress(OSError), open(os.devnull, "w") as null:
            os.dup2(null.fileno(), stream.fileno())


def show(blocks: Iterable[Block]) -> None:
    console = Console(width=None if sys.stdout.isatty() else _LOG_WIDTH)
    with console.capture() as capture:
        for block in blocks:
            console.print(_render(block), soft_wrap=not isinstance(block, Table))
    emit(inert(re.sub(r"(?m) +$", "", capture.get())))


def _render(block: Block) -> RenderableType:
    if isinstance(block, Heading):
        return RichText("\n" + one_line(block.text), style="bold")
    if isinstance(block, Text):
        return RichText(inert(printable(block.text)), style=_STYLES[block.tone])
    if not isinstance(block, Table):
        return RichText("\n".join(f"    {line}" for line in printable(block.text).splitlines()))
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in block.columns:
        is_number = column.endswith(">")
        title = RichText(one_line(column.removesuffix(">")))
        table.add_column(title, justify="right" if is_number else "left", overflow="fold")
    for row in block.rows:
        table.add_row(*(RichText(one_line(cell)) for cell in row))
    return table
