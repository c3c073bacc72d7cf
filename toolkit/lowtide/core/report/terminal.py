"""Print to a terminal or a CI log, where users' text must never act as a command."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TextIO

from lowtide.core.config.text import one_line, printable
from lowtide.core.report.document import Block, Heading, Table, Text, Tree, Verbatim

if TYPE_CHECKING:
    from rich.table import Table as RichTable

_STYLES = {"good": "bold green", "bad": "bold red", "": ""}
# A log has no edge, but a wider table wraps in the window that shows it, and falls apart.
_LOG_WIDTH = 120


def inert(text: str) -> str:
    """Escape what GitHub would obey: `::` at the start of a line, and `##[` anywhere."""
    return re.sub(r"(?m)((?:^|\r)[^\S\n]*)::", r"\1\\::", text).replace("##[", "##\\[")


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
    has_colour = sys.stdout.isatty() or "FORCE_COLOR" in os.environ
    parts = []
    for block in blocks:
        if isinstance(block, Table):
            parts.append(_trimmed(_through_rich(_table(block))))
            continue
        if isinstance(block, Verbatim) and block.is_exact and not sys.stdout.isatty():
            parts.append(block.text)
            continue
        text, style = _plain(block)
        parts.append(_trimmed(_through_rich(text, style) if style and has_colour else text + "\n"))
    emit(inert("".join(parts)))


def _trimmed(text: str) -> str:
    return re.sub(r"(?m) +$", "", text)


def _through_rich(content: "RichTable | str", style: str = "") -> str:
    # Imported late: it would add to a run's peak, and a short run in a log has no use for it.
    from rich.console import Console
    from rich.text import Text as RichText

    console = Console(width=None if sys.stdout.isatty() else _LOG_WIDTH)
    with console.capture() as capture:
        if isinstance(content, str):
            console.print(RichText(content, style=style), soft_wrap=True)
        else:
            console.print(content)
    return capture.get()


def _table(block: Table) -> "RichTable":
    from rich import box
    from rich.table import Table as RichTable
    from rich.text import Text as RichText

    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in block.columns:
        title = RichText(one_line(column.removesuffix(">")))
        table.add_column(
            title, justify="right" if column.endswith(">") else "left", overflow="fold"
        )
    for row in block.rows:
        table.add_row(*(RichText(one_line(cell)) for cell in row))
    return table


def _plain(block: Heading | Text | Verbatim | Tree) -> tuple[str, str]:
    """Return a block's text and its style."""
    if isinstance(block, Heading):
        return "\n" + one_line(block.text), "bold"
    if isinstance(block, Text):
        return inert(printable(block.text)), _STYLES[block.tone]
    indent = "    " if isinstance(block, Verbatim) and not block.is_exact else ""
    return "\n".join(indent + line for line in printable(block.text).splitlines()), ""


@dataclass(frozen=True)
class Output:
    details: bool = False
    quiet: bool = False
    json: bool = False
    standard_output: TextIO = field(default_factory=lambda: sys.stdout)
    """Standard output as it was before `while_working`."""

    @contextlib.contextmanager
    def while_working(self) -> Iterator[None]:
        """Send all that is printed on the way to the answer to where it belongs."""
        with open(os.devnull, "w") as nowhere:
            target = nowhere if self.quiet else sys.stderr if self.json else self.standard_output
            with contextlib.redirect_stdout(target):
                yield

    def answering(self) -> contextlib.redirect_stdout[TextIO]:
        return contextlib.redirect_stdout(sys.stderr if self.json else self.standard_output)
