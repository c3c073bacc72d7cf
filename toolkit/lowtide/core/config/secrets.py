"""What a run must not record."""

import mmap
import os
import re
from collections.abc import Mapping
from pathlib import Path

HIDDEN = "<hidden>"
_SECRET_NAME = re.compile(
    r"token|secret|passw|credential|auth(?!or)|authoriz|key|cookie|private", re.I
)
# Over ssh a bare user name is no secret, and the URL does not work without it.
_LOGIN_IN_URL = re.compile(r"(?<=://)(?<!ssh://)[^/@\s]+@|(?<=ssh://)[^/@\s]*:[^/@\s]*@")
# The variable that names more secrets, with spaces between the names. The workflow sets it.
_DECLARED = "LOWTIDE_SECRETS"
# A shorter value is too likely to be an ordinary word or number, such as "false".
_SHORTEST_GUESSED, _SHORTEST_DECLARED = 8, 4


class Secrets:
    """The secret values of some environment variables. Each line of a value counts by itself."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.values: list[str] = []
        self.add(variables)

    def add(self, variables: Mapping[str, str]) -> None:
        declared, found = variables.get(_DECLARED, "").split(), set(self.values)
        for name, value in variables.items():
            texts = [login.removesuffix("@") for login in _LOGIN_IN_URL.findall(value)]
            if name in declared or (_is_named_like_a_secret(name) and not _is_a_path(value)):
                texts += map(str.strip, value.splitlines())
            shortest = _SHORTEST_DECLARED if name in declared else _SHORTEST_GUESSED
            found.update(text for text in texts if len(text) >= shortest)
        # The longest comes first, because one secret may contain another.
        self.values = sorted(found, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, HIDDEN)
        return text

    def mask_file(self, path: Path) -> None:
        """Overwrite each secret with asterisks, without reading a large file into memory."""
        if not self.values or not path.stat().st_size:
            return
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            for value in map(os.fsencode, self.values):
                start = -1
                while (start := content.find(value, start + 1)) >= 0:
                    content[start : start + len(value)] = b"*" * len(value)


def _is_named_like_a_secret(name: str) -> bool:
    return name != _DECLARED and bool(_SECRET_NAME.search(name))


def _is_a_path(value: str) -> bool:
    return os.path.isabs(value) and os.path.exists(value)


def without_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    """Hide the values in a batch's `env` that look like secrets."""
    return {
        name: HIDDEN if _is_named_like_a_secret(name) or has_login(value) else value
        for name, value in variables.items()
    }


def has_login(text: str) -> bool:
    return bool(_LOGIN_IN_URL.search(text))


def without_login(text: str) -> str:
    """Remove the login from a URL, so that it can be committed."""
    return _LOGIN_IN_URL.sub("", text)


def scrub(text: str) -> str:
    """Hide any secret that a shell may have expanded into a command line or a URL."""
    return _LOGIN_IN_URL.sub(f"{HIDDEN}@", Secrets(os.environ).hide(text))
