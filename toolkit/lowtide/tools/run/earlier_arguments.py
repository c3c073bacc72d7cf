"""Let `--resume` and `--last-failed` take their cases from the earlier run's arguments."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lowtide.core.command.parser import Parser
from lowtide.core.results import folder
from lowtide.tools.run.resume import recorded_header

_REMEMBERED = (
    *("batch", "config", "rootdir", "country_package", "extensions", "reforms", "only_variables"),
    *("ignore_variables", "name_filter", "keyword", "shard", "order", "exact", "no_fork"),
    *("memory", "workers", "case_timeout", "record", "affected_since"),
)


def with_earlier_arguments(parser: Parser, given: dict[str, Any]) -> dict[str, Any]:
    if not given.keys() & {"resume", "last_failed"} or given.get("paths") or given.get("batch"):
        return given
    out = given.get("out", Path(folder.DEFAULT))
    header = recorded_header(out, resumes="resume" in given)
    earlier = parser.read((header and header.words) or [])
    if header and header.rerun is not None and "resume" in given:
        # `--last-failed` planned only the files of its failures.
        batch = header.batch
        is_whole_batch = batch.named and not batch.narrowed
        earlier |= {
            "batch": [batch.name] * batch.named,
            "paths": [] if is_whole_batch else batch.paths,
        }
    if "last_failed" in given:
        for name in ("shard", "keyword", "affected_since"):
            earlier.pop(name, None)
        # The options that were typed now win over those that a failure ran with.
        earlier["every_failure"] = {name: x for name, x in given.items() if name != "paths"}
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
