"""Register lowtide's sessions in any noxfile."""

from collections.abc import Sequence

import nox

from lowtide.core.config.origin import own_checkout, own_requirement

__all__ = ["register_sessions"]
COMMANDS = {
    "yaml_batches": (
        "sweep",
        "Run each batch at each reform cache size, and summarise peak memory.",
    ),
    "yaml_suite": ("run", "Run the suite inside a memory budget."),
    "review": ("review", "Show what a change does to the model and to its results."),
    "profile": ("profile", "Give the time and the memory of each variable."),
    "yaml_lint": ("lint", "Find cases that check less than they seem to."),
    "vectors": ("vectors", "Find formulas that are right for one household and wrong for many."),
    "untested": ("untested", "List the formulas and parameters that no case exercises."),
    "memory_tests": ("leaks", "Prove in nested sessions that nothing is retained."),
    "reproduce_oom": ("reproduce", "Run the engine's unaided runner under a runner's memory."),
    "compare_engines": ("compare", "Run the same batches under several engine versions."),
    "report": ("report", "Merge result folders, check that they are complete, and publish."),
}

# A cancellation signals nox alone. nox waits, sends its child SIGTERM, waits again and kills it.
# So the first wait is short, and the second is as long as GitHub allows.
_INTERRUPT_TIMEOUT = 0.2
_TERMINATE_TIMEOUT = 7.0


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


def install(session: nox.Session, *requirements: str) -> None:
    checkout = own_checkout()
    own = ["-e", str(checkout)] if checkout else [own_requirement()]
    # Without bytecode, every process would spend seconds compiling the engine again.
    compiling = ["--compile-bytecode"] if session.venv_backend == "uv" else []
    session.install(*compiling, *own, *requirements)


def run_lowtide(
    session: nox.Session, name: str, requirements: Sequence[str], arguments: Sequence[str]
) -> None:
    extras = ["uv>=0.6.7"] if name == "compare_engines" else []
    if any(word.startswith("--coverage") for word in arguments):
        extras.append("coverage")
    install(session, *requirements, *extras)
    session.run(
        "lowtide",
        COMMANDS[name][0],
        *arguments,
        interrupt_timeout=_INTERRUPT_TIMEOUT,
        terminate_timeout=_TERMINATE_TIMEOUT,
    )
