"""Users' text, made safe to show and cut to size."""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

import msgspec

_CONTROL = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
MAX_OUTPUT_BYTES = 1_000_000


def printable(text: str) -> str:
    """Spell out the characters that would steer a terminal, or that XML and UTF-8 cannot hold."""
    text = text.replace("\r\n", "\n")
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str, limit: int = 300) -> str:
    text = " ".join(printable(text).split())
    return text if len(text) <= limit else text[: limit - 3] + "..."


def shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    cut = f"\n[{len(text) - limit:,} characters cut: results.json has the whole text]\n"
    return text[: limit // 2] + cut + text[-(limit // 2) :]


def last_megabyte(text: str) -> str:
    data = text[-MAX_OUTPUT_BYTES:].encode(errors="backslashreplace")
    return data[-MAX_OUTPUT_BYTES:].decode(errors="ignore")


def some_of(names: list[str], most: int = 3) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def shared_start(sequences: Iterable[Sequence[str]]) -> list[str]:
    """Return the parts that all the sequences begin with."""
    columns = zip(*sequences, strict=False)
    return [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, columns)]


def as_json(value: object) -> str:
    """Write structs as JSON. An engine's own subclass of `str`, as for a period, is plain text."""
    # The standard library does the writing, because users' text can hold lone surrogates.
    return json.dumps(msgspec.to_builtins(value, enc_hook=str.__str__))


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=8).hexdigest()
