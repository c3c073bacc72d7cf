"""Read an earlier results.json, as a baseline or for its durations."""

import json
from dataclasses import dataclass
from pathlib import Path

from lowtide.errors import InputError
from lowtide.journal import FORMAT
from lowtide.report.model import Case

_CASE_FIELDS = ("id", "path", "index", "line", "name")


@dataclass(frozen=True)
class PastRun:
    title: str
    mode: str
    metric: str
    is_complete: bool
    peak_bytes: int
    cpu_seconds: float
    cases: dict[str, Case]


def read_past(folder: Path) -> list[PastRun]:
    file = folder if folder.is_file() else folder / "results.json"
    try:
        data = json.loads(file.read_bytes())
        if data["format"] != FORMAT:
            raise ValueError(f"it has format {data['format']!r}, and this lowtide reads {FORMAT}")
        return [
            PastRun(
                f"{run['batch']} ({run['setting']})",
                run["mode"],
                run["metric"],
                run["complete"],
                int(run["peak_bytes"]),
                float(run["cpu_seconds"]),
                {
                    case["id"]: Case(
                        **{name: case[name] for name in _CASE_FIELDS},
                        seconds=float(case["seconds"]),
                        added_bytes=int(case["added_bytes"]),
                    )
                    for case in run["cases"]
                },
            )
            for run in data["runs"]
        ]
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise InputError(f"cannot use {file} as earlier results: {reason}") from None


def read_durations(folder: Path) -> dict[str, float]:
    """Seconds for each YAML case, and for each file of Python tests."""
    durations: dict[str, float] = {}
    for run in read_past(folder):
        files: dict[str, float] = {}
        for case in run.cases.values():
            if case.seconds and case.index is None:
                files[case.path] = files.get(case.path, 0.0) + case.seconds
            elif case.seconds:
                durations[case.id] = case.seconds
        durations |= files
    return durations
