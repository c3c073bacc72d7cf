"""What a run records about itself so that it can be replayed."""

import importlib.metadata
import os
import platform
import secrets

import psutil
from packaging.utils import canonicalize_name

from lowtide.core.config.origin import VERSION
from lowtide.core.process.machine import available_memory, usable_cores
from lowtide.core.results.events import Machine


def describe_machine() -> Machine:
    packages = {
        str(canonicalize_name(name)): distribution.version
        for distribution in importlib.metadata.distributions()
        if (name := distribution.name)
    }
    return Machine(
        f"{platform.python_implementation()} {platform.python_version()}",
        f"{platform.system()} {platform.machine()}",
        usable_cores(),
        psutil.virtual_memory().total,
        available_memory(),
        dict(sorted({**packages, "lowtide": VERSION}.items())),
    )


def choose_hash_seed(default: int | None = None) -> int:
    """Choose the workers' hash seed, because Python's own random one cannot be read back."""
    given = os.environ.get("PYTHONHASHSEED", "")
    return int(given) if given.isdecimal() else default or 1 + secrets.randbelow(2**32 - 1)


def workflow_attempt() -> tuple[str, int] | None:
    run, attempt = os.environ.get("GITHUB_RUN_ID"), os.environ.get("GITHUB_RUN_ATTEMPT", "")
    return (run, int(attempt)) if run and attempt.isdecimal() else None
