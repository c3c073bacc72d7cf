"""What the leak checks write to the journal."""

from msgspec import Struct

from lowtide.core.results.events import Event


class Check(Struct, omit_defaults=True):
    name: str
    passed: bool | None
    detail: str
    bytes: int | None = None
    bytes_per_case: int | None = None


class Leak(Struct):
    case: str
    kind: str
    chain: str
    pattern: str
    holder: str


class Leaks(Event):
    checks: list[Check]
    leaks: list[Leak]


class Audited(Struct):
    plugin: str
    version: str
    retains: bool | None
    detail: str


class Audit(Event):
    plugins: list[Audited]
