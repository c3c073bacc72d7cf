"""What a run must not record."""

import os
import re
from collections.abc import Mapping

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(
    r"token|secret|passw|credential|auth(?!or)|authoriz|key|cookie|private", re.I
)
# Over ssh a bare user name is no secret, and the URL does not work without it.
_LOGIN_IN_URL = re.compile(r"(?<=://)(?<!ssh://)[^/@\s]+@|(?<=ssh://)[^/@\s]*:[^/@\s]*@")


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """Hide the values in a batch's `env` that look like secrets."""
    return {
        name: HIDDEN if _SECRET_NAME.search(name) or has_login(value) else value
        for name, value in variables.items()
    }


def has_login(text: str) -> bool:
    return bool(_LOGIN_IN_URL.search(text))


def without_login(text: str) -> str:
    """Remove the login from a URL, so that it can be committed."""
    return _LOGIN_IN_URL.sub("", text)


def scrub(text: str) -> str:
    """Hide any secret that a shell may have expanded into a command line or a URL."""
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= 8:
            text = text.replace(value, HIDDEN)
    return _LOGIN_IN_URL.sub(f"{HIDDEN}@", text)
