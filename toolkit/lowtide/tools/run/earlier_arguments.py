"""Let `--resume` and `--last-failed` take their cases from the earlier run's arguments."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowtide.core.command.parser import Parser
from lowtide.core.results import folder
from lowtide.tools.run.resume import recorded_argv

_REMEMBERED = (
    *("batch", "config", "rootdir", "country_package", "extensions", "reforms", "only_variables"),
    *("ignore_variables", "name_filter", "keyword", "shard", "order", "exact", "no_fork"),
    *("memory", "workers", "case_timeout", "record", "affected_since"),
)


def with_earlier_arguments(parser: Parser, given: dict[str, Any]) -> dict[str, Any]:
    if not given.keys() & {"resume", "last_failed"} or given.get("paths") or given.get("batch"):
        return given
    out = given.get("out", Path(folder.DEFAULT))
    earlier = parser.read(recorded_argv(out, resumes="resume" in given))
    if "last_failed" in given:
        for name in ("shard", "keyword", "affected_since"):
            earlier.pop(name, None)
    return earlier | {name: value for name, value in given.items() if name != "paths"}


def written_out(given: dict[str, Any]) -> Iterator[str]:
    """Yield the arguments that choose the cases and how they are judged, for the journal."""
    yield from (f"./{path}" if path.startswith("-") else path for path in given.get("paths", ()))
    for name in (name for name in _REMEMBERED if name in given):
        value, flag = given[name], "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif name == "batch":
            yield from (f"{flag}={each}" for each in value)
        elif isinstance(value, list):
            yield from (flag, *value)
        elif name == "shard":
            yield f"{flag}={value[0]}/{value[1]}"
        else:
            yield f"{flag}={value}B" if name == "memory" else f"{flag}={value}"
