"""What `review` and its probe hand each other, outside the journal."""

import pickle
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from lowtide.core.config.text import digest
from lowtide.core.results import events
from lowtide.core.results.calculations import Calculated
from lowtide.core.results.spool import read_spool

PROBE = "lowtide.checks.review.probe"
TOPIC = "values"
AN_ERROR = "an error"


class Value(NamedTuple):
    variable: str
    title: str
    """The variable and the period, such as `tax@2024`."""
    member: str
    text: str


Values = dict[str, Value]
"""A case's outputs, by the keys that lead to each expected value."""


class Wanted(NamedTuple):
    """Tells a probe when to trace a case."""

    digests: dict[str, str] | None
    """The digest of each output on the other side, or None if that side has not run the case."""
    is_failing: bool = False
    """Whether it fails today. Such a case is traced even after the limit on other cases."""


def key_of(keys: tuple[object, ...]) -> str:
    return ": ".join(map(str, keys))


def digests_of(values: Values) -> dict[str, str]:
    return {key: digest(value.text) for key, value in values.items()}


def differs(values: Values, digests: Mapping[str, str]) -> bool:
    return any(digests.get(key, own) != own for key, own in digests_of(values).items())


def read_values(journal: Path) -> dict[str, Values]:
    return {
        case: {key: Value(*value) for key, value in values.items()}
        for _, (case, values) in read_spool(journal, TOPIC)
    }


def write_wanted(scratch: Path, wanted: Mapping[str, Wanted]) -> None:
    (scratch / "wanted").write_bytes(pickle.dumps(wanted))


def read_wanted(scratch: Path) -> dict[str, Wanted]:
    file = scratch / "wanted"
    return pickle.loads(file.read_bytes()) if file.exists() else {}


def trace_file(scratch: Path, case: str) -> Path:
    return scratch / f"trace-{digest(case)}"


def write_trace(file: Path, calculated: Calculated) -> None:
    # In one step, because the worker may be killed for memory at any moment.
    partial = file.with_suffix(".partial")
    partial.write_bytes(zlib.compress(events.encode(calculated).encode(), 1))
    partial.replace(file)


def read_trace(file: Path) -> Calculated:
    calculated = events.decode(zlib.decompress(file.read_bytes()))
    assert isinstance(calculated, Calculated)
    return calculated
