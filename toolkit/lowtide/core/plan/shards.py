"""Split a plan between machines, the same way on each."""

import hashlib
import json
import re
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lowtide.core.config.errors import InputError
from lowtide.core.plan.planner import PlannedCase

MAX_SHARDS = 256  # The most jobs that a GitHub matrix may have.

# With nothing measured, a plain case weighs 1. These are rough ratios from real countries.
_GUESSED_BUILD = 10.0
_GUESSED_PYTHON_FILE = 20.0
# A group may overfill a shard by this much before it is split.
_TOLERANCE = 1.03


@dataclass(frozen=True)
class Shard:
    number: int
    count: int
    entries: Sequence[PlannedCase]
    split: str
    """Identifies the whole split, so that shards from different splits cannot be merged."""


def parse_shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,9})/([0-9]{1,9})", text.strip())
    if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_SHARDS:
        raise InputError(f"{text!r} is not a shard: use I/N with 1 <= I <= N <= {MAX_SHARDS}")
    return int(match[1]), int(match[2])


def split(
    entries: Sequence[PlannedCase], count: int, durations: Mapping[str, float]
) -> list[Shard]:
    """Give the heaviest group to the lightest shard, and split only what would not fit."""
    weights = _weigh(entries, durations)
    groups: dict[tuple[str, str], list[int]] = {}
    for position, entry in enumerate(entries):
        groups.setdefault((entry.key, "" if entry.key else entry.path), []).append(position)
    fair = sum(weights) / count
    loads = [0.0] * count
    owners = [0] * len(entries)
    for group in sorted(groups.values(), key=lambda group: -sum(weights[i] for i in group)):
        left = sum(weights[position] for position in group)
        shard = loads.index(min(loads))
        for position in group:
            rest_fits = loads[shard] + left <= fair * _TOLERANCE
            if not rest_fits and loads[shard] + weights[position] / 2 > fair:
                shard = loads.index(min(loads))
            owners[position] = shard
            loads[shard] += weights[position]
            left -= weights[position]
    digest = hashlib.sha256(json.dumps(owners).encode()).hexdigest()[:16]
    members: list[list[PlannedCase]] = [[] for _ in loads]
    for entry, owner in zip(entries, owners, strict=True):
        members[owner].append(entry)
    return [Shard(n + 1, count, members[n], digest) for n in range(count)]


def _weigh(entries: Sequence[PlannedCase], durations: Mapping[str, float]) -> list[float]:
    known = [durations[entry.id] for entry in entries if entry.id in durations]
    typical = (statistics.fmean(known) if known else 0.0) or 1.0
    built = {""}
    weights = []
    for entry in entries:
        guess = _GUESSED_PYTHON_FILE if entry.index is None else 1.0
        if entry.key not in built or entry.uncached:
            guess += _GUESSED_BUILD
        built.add(entry.key)
        # The floor keeps a suite of instant cases from landing on one shard.
        weights.append(max(durations.get(entry.id, guess * typical), 1e-4))
    return weights
