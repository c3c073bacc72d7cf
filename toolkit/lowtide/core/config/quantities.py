"""Sizes, cache sizes and durations as people type and read them, and the runners' sizes."""

import math
import re
from dataclasses import dataclass

from lowtide.core.config.errors import InputError

KIB = 2**10
MIB = 2**20
GIB = 2**30

CacheSize = int | None
"""How many reform systems stay in memory. None keeps them all."""

DEFAULT_CACHE_SIZE = 2

_UNITS = {
    "b": 1,
    "kb": 10**3,
    "mb": 10**6,
    "gb": 10**9,
    "k": KIB,
    "kib": KIB,
    "m": MIB,
    "mib": MIB,
    "g": GIB,
    "gib": GIB,
}


def parse_size(value: object) -> int:
    match = re.fullmatch(
        r"([0-9]{1,15}(?:\.[0-9]+)?|\.[0-9]+)\s*([a-z]*)", str(value).strip().lower()
    )
    if match and not match[2]:
        raise InputError(f"the size {value!r} is ambiguous: add a unit, as in 4GiB or 500MB")
    if not match or match[2] not in _UNITS:
        raise InputError(f"{value!r} is not a size: use a number and GiB, MiB, G, M, GB or MB")
    size = int(float(match[1]) * _UNITS[match[2]])
    if size < 1:
        raise InputError(f"the size {value!r} must be above zero")
    return size


def parse_cache_size(value: object) -> CacheSize:
    text = str(value).strip().lower()
    if text == "unbounded":
        return None
    if not re.fullmatch(r"[0-9]{1,9}", text):
        raise InputError(f"{value!r} is not a reform cache size: use a whole number or 'unbounded'")
    return int(text)


def parse_cache_sizes(value: object) -> tuple[CacheSize, ...]:
    parts = value if isinstance(value, list) else str(value).split(",")
    if not parts:
        raise InputError("the list of reform cache sizes is empty")
    return tuple(dict.fromkeys(parse_cache_size(part) for part in parts))


def parse_count(value: object) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", str(value).strip()):
        raise InputError(f"{value!r} is not a whole number above zero")
    return int(str(value))


def parse_whole(value: object) -> int:
    if not re.fullmatch(r"[0-9]{1,18}", str(value).strip()):
        raise InputError(f"{value!r} is not a whole number")
    return int(str(value))


def parse_seconds(value: object) -> float:
    seconds = _number(str(value))
    if not seconds > 0:
        raise InputError(f"{value!r} is not a number of seconds above zero")
    return seconds


def parse_percent(value: object) -> float:
    """Return a fraction. The sign is required, because 0.1 could mean 10% or 0.1%."""
    text = str(value).strip()
    percent = _number(text.removesuffix("%"))
    if not text.endswith("%") or not percent >= 0:
        raise InputError(f"{value!r} is not a percentage such as 10%")
    return percent / 100


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def cache_label(size: CacheSize) -> int | str:
    return "unbounded" if size is None else size


def show_size(size: float, *, signed: bool = False) -> str:
    sign = "+" if signed else ""
    if abs(size) < MIB:
        return f"{size / KIB:{sign},.1f} KiB"
    return f"{size / MIB:{sign},.{1 if abs(size) < 10 * MIB else 0}f} MiB"


def show_seconds(seconds: float) -> str:
    return f"{seconds:,.{2 if seconds < 1 else 1 if seconds < 100 else 0}f} s"


def show_change(before: float, after: float) -> str:
    return f"{after / before - 1:+.1%}" if before else "n/a"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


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
