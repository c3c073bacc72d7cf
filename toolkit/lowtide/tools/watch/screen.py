"""Show the watch's state: as one screen on a terminal, and as plain lines anywhere else."""

import os
import shutil
import sys
import termios
import tty
from collections import deque
from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack

from lowtide.core.config.text import one_line, printable
from lowtide.core.report.terminal import emit, say
from lowtide.tools.watch.messages import Outcome

_KEYS = "a: rerun all   f: rerun failures   e: explain the first failure   q: quit"
_CLEAR = "\x1b[H\x1b[2J"
_MOST_NEWS = 4
_LINES_OF_A_FAILURE = 3


def failure_lines(failure: Outcome) -> list[str]:
    title = f"FAILED {one_line(failure.place, 1000)} {one_line(failure.name)}".rstrip()
    return [title, *(f"  {one_line(x, 400)}" for x in failure.failure[:_LINES_OF_A_FAILURE])]


class Screen:
    def __init__(self, resources: ExitStack) -> None:
        self.is_a_terminal = sys.stdout.isatty()
        self.has_keys = False
        self._resources = resources
        self._news: deque[str] = deque(maxlen=_MOST_NEWS)
        self._passage = self._drawn = ""
        self._noted: set[str] = set()

    def take_the_keys(self) -> None:
        """Get each key as it is pressed. After Ctrl-Z and `fg`, the shell has undone that."""
        self.has_keys = self.is_a_terminal and _is_in_the_foreground()
        if self.has_keys and (mode := termios.tcgetattr(0))[tty.LFLAG] & termios.ICANON:
            self._resources.callback(termios.tcsetattr, 0, termios.TCSANOW, mode)
            tty.setcbreak(0)
            self._drawn = ""

    def begin(self, text: str) -> None:
        """Start on the next change, or on the next thing that the user has asked for."""
        self._news.clear()
        self._passage, self._noted = "", set()
        self.tell(text)

    def tell(self, text: str) -> None:
        if self.is_a_terminal:
            self._news.append(one_line(text, 1000))
        else:
            say(one_line(text, 2000))

    def show_in_place_of_failures(self, text: str) -> None:
        self._passage = printable(text).rstrip()

    def note_failures(self, failures: Iterable[Outcome]) -> None:
        """Print those that have not been printed since the last change."""
        for text in () if self.is_a_terminal else map("\n".join, map(failure_lines, failures)):
            if text not in self._noted:
                self._noted.add(text)
                say(text)

    def note_status(self, status: str) -> None:
        if not self.is_a_terminal:
            say(status)

    def draw(self, status: str, failures: Collection[Outcome]) -> None:
        if not self.is_a_terminal:
            return
        width, height = shutil.get_terminal_size()

        def rows(lines: Sequence[str]) -> int:
            return sum((len(line) - 1) // width + 1 or 1 for line in lines)

        top, bottom = [*self._news, ""], ["", status, *([_KEYS] if self.has_keys else [])]
        middle = self._passage.splitlines()
        for position, failure in enumerate([] if middle else failures):
            if middle and rows([*top, *middle, *failure_lines(failure), *bottom]) >= height - 1:
                middle.append(f"and {len(failures) - position:,} more")
                break
            middle += failure_lines(failure)
        text = "\n".join([*top, *middle, *bottom] if middle else [*top[:-1], *bottom])
        if text != self._drawn:
            self._drawn = text
            emit(f"{_CLEAR}{text}\n")


def _is_in_the_foreground() -> bool:
    """Check that keys can be read. In the background, trying would stop the process."""
    return os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp()
