"""The memory that a job can use on GitHub's hosted runners."""

from dataclasses import dataclass

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import GIB


@dataclass(frozen=True)
class Runner:
    name: str
    memory: int
    models: str


# Only the public Linux figure has been observed. The two estimates take the same 1.4 GiB off the
# nominal size for the system and the runner's agent.
RUNNERS = {
    runner.name: runner
    for runner in (
        Runner("ubuntu-latest", int(14.6 * GIB), "where swapping starts, in a public repository"),
        Runner(
            "ubuntu-latest-private",
            int(6.6 * GIB),
            "where swapping starts, in a private repository (estimated)",
        ),
        Runner("ubuntu-slim", 5 * 10**9, "where the job dies: the nominal limit of its container"),
        Runner("macos-latest", int(5.6 * GIB), "where swapping starts (estimated)"),
    )
}
DEFAULT_RUNNER = "ubuntu-latest"
HOST = "host"
"""Stands for the machine that a run really had."""


def runner_named(name: str, available: int) -> Runner:
    if name == HOST:
        return Runner("the machine that it ran on", available, "what was available at the start")
    return RUNNERS[name]


def parse_runner(name: object) -> str:
    if not isinstance(name, str) or name not in (*RUNNERS, HOST):
        raise InputError(f"{name!r} is not a runner: choose from {', '.join(RUNNERS)} and {HOST}")
    return name
