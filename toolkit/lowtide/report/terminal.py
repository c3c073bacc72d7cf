"""Print to a terminal or a CI log, where users' text must never act as a command."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable
from typing import TextIO

from lowtide.config.text import one_line, printable
from lowtide.report.document import Block, Heading, Table, Text, Verbatim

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
    # Imported late: while a run is being measured, these would only add to its peak.
    from rich import box
    from rich.console import Console
    from rich.table import Table as RichTable
    from rich.text import Text as RichText

    console = Console(width=None if sys.stdout.isatty() else _LOG_WIDTH)
    parts = []
    for block in blocks:
        if not isinstance(block, Table):
            text, style = _plain(block)
            if not (style and console.color_system):
                parts.append(text + "\n")
                continue
        with console.capture() as capture:
            if isinstance(block, Table):
                table = RichTable(
                    box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
                )
                for column in block.columns:
                    title = RichText(one_line(column.removesuffix(">")))
                    table.add_column(
                        title, justify="right" if column.endswith(">") else "left", overflow="fold"
                    )
                for row in block.rows:
                    table.add_row(*(RichText(one_line(cell)) for cell in row))
                console.print(table)
            else:
                console.print(RichText(text, style=style), soft_wrap=True)
        parts.append(capture.get())
    emit(inert(re.sub(r"(?m) +$", "", "".join(parts))))


def _plain(block: Heading | Text | Verbatim) -> tuple[str, str]:
    """Its text and its style."""
    if isinstance(block, Heading):
        return "\n" + one_line(block.text), "bold"
    if isinstance(block, Text):
        return inert(printable(block.text)), _STYLES[block.tone]
    return "\n".join(f"    {line}" for line in printable(block.text).splitlines()), ""
