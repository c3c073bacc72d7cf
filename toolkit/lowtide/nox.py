"""Register lowtide's sessions in any noxfile."""

from collections.abc import Sequence

import nox

from lowtide.cli.nox_sessions import COMMANDS, run_lowtide

__all__ = ["register_sessions"]


def register_sessions(*, install: Sequence[str] = ("-e", ".")) -> None:
    """Add a session for each of lowtide's commands, from yaml_batches to report.

    `install` holds the pip arguments that install the country and whatever its tests need.
    Arguments after `--` on nox's command line go to lowtide.
    """
    for name in COMMANDS:
        _register(name, [install] if isinstance(install, str) else install)


def _register(name: str, install: Sequence[str]) -> None:
    def run(session: nox.Session) -> None:
        run_lowtide(session, name, () if name == "report" else install, session.posargs)

    run.__doc__ = COMMANDS[name][1]
    nox.session(name=name, venv_backend="uv|virtualenv", default=name == "yaml_batches")(run)
