"""What each of lowtide's nox sessions does. `lowtide.nox` is the public way in."""

from collections.abc import Sequence

import nox

from lowtide.core.config.origin import own_checkout, own_requirement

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
