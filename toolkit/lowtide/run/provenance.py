"""What a run records about itself so that it can be replayed, and what it must not record."""

import importlib.metadata
import os
import platform
import re
import secrets
from collections.abc import Mapping
from typing import Any

import psutil

import lowtide
from lowtide.meters.machine import available_memory, usable_cores

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(r"token|secret|passw|credential|auth|key|cookie|private", re.IGNORECASE)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^/@\s]+@")


def describe_machine() -> dict[str, Any]:
    packages = {
        re.sub(r"[-_.]+", "-", name).lower(): distribution.version
        for distribution in importlib.metadata.distributions()
        if (name := distribution.name)
    }
    return {
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "platform": f"{platform.system()} {platform.machine()}",
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "available_bytes": available_memory(),
        "packages": dict(sorted({**packages, "lowtide": lowtide.__version__}.items())),
    }


def choose_hash_seed() -> int:
    """Python's own random seed cannot be read back, so one is chosen here and handed on."""
    given = os.environ.get("PYTHONHASHSEED", "")
    return int(given) if given.isdecimal() else 1 + secrets.randbelow(2**32 - 1)


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """For a batch's own `env` table. The process's environment is never recorded at all."""
    return {
        name: HIDDEN if _SECRET_NAME.search(name) or _LOGIN_IN_URL.search(value) else value
        for name, value in variables.items()
    }


def scrub(text: str) -> str:
    """For a command line or a URL, into which a shell may have expanded a secret."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, HIDDEN)
    return _LOGIN_IN_URL.sub(f"{HIDDEN}@", text)
