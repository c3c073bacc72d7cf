"""Where a command prints, and how much, as `--details`, `--quiet` and `--json` have chosen."""

import contextlib
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TextIO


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
