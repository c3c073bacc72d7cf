"""What a run must not record."""

import json
import os
import re
from collections.abc import Callable, Mapping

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
_SHORTEST_PIECE = 12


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

    def may_be_in_json(self, line: str) -> bool:
        ends = (end for x in self.values for end in (x[:_SHORTEST_PIECE], x[-_SHORTEST_PIECE:]))
        return any(json.dumps(end)[1:-1] in line for end in ends)

    def hide(self, text: str, mask: Callable[[str], str] = lambda secret: HIDDEN) -> str:
        for value in self.values:
            text = text.replace(value, mask(value))
        # pytest shortens a long value in its reports, and leaves the two ends of it.
        for value in (each for each in self.values if len(each) > _SHORTEST_PIECE):
            if value[:_SHORTEST_PIECE] in text or value[-_SHORTEST_PIECE:] in text:
                for length in range(len(value) - 1, _SHORTEST_PIECE - 1, -1):
                    for piece in (value[:length], value[-length:]):
                        text = text.replace(piece, mask(piece))
        return text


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
    """Hide this process's secrets, and the login in any URL.

    Call this before a text is cut, because a small piece of a secret cannot be recognised.
    """
    return _LOGIN_IN_URL.sub(f"{HIDDEN}@", Secrets(os.environ).hide(text))
