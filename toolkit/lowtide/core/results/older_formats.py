"""Turn what earlier releases stored into today's form. No other module knows their formats."""

from typing import Any

from lowtide.core.config.setup import (
    CALCULATION_PROBE,
    COVERAGE_PROBE,
    RECORDING_PROBE,
    SHARED_PROBE,
)

_PROBES = {
    "shared": SHARED_PROBE,
    "coverage": COVERAGE_PROBE,
    "reads": RECORDING_PROBE,
    "explain": CALCULATION_PROBE,
}
_PROBE_OPTIONS = ("vectors_ignore", "leak_threshold", "leak_cases")

Values = dict[str, Any]


class JournalUpgrade:
    """Rewrites the events of one journal, in order. Today's events pass through unchanged."""

    def __init__(self) -> None:
        self._selection: Values = {"unread": []}

    def __call__(self, event: Values) -> Values:
        if "setup" in event and "probe_options" not in event["setup"]:
            event["setup"] = _setup(event["setup"])
            event = _header(event) if event["event"] == "run" else event
        if (elastic := event.get("setup", {}).pop("elastic", None)) is not None:
            event["setup"] |= {"restarts_workers": elastic, "is_a_measurement": not elastic}
        match event:
            case {"event": "selection"}:
                self._selection = event
                if not event.get("record"):
                    event["unforeseen"] = "Python tests always run"
            case {"event": "reads", "things": names} | {"event": "dependencies", "names": names}:
                return self._changes_read({name.partition(" at ")[0] for name in names})
            case {"event": "known_findings", "names": names}:
                by_name = [["depends-on-others", name, ""] for name in names]
                event["keys"] = [*event.get("keys", ()), *by_name]
        return event

    def _changes_read(self, read: set[str]) -> Values:
        """Keep the one thing that reports took from the dependencies that a journal once held."""
        read_as = self._selection.get("read_as", {})
        names = [name for name in self._selection["unread"] if read_as.get(name, name) in read]
        return {"event": "changes_read", "names": names}


def _setup(setup: Values) -> Values:
    if "elastic" not in setup:
        # The first release stored a mode, and none of what follows from it.
        is_leaks = setup["mode"] == "leaks"
        setup |= {"elastic": setup["mode"] == "run", "isolated": is_leaks}
        setup["probes"] = ["leaks"] if is_leaks else []
    probes = [_PROBES.get(name, f"lowtide.checks.{name}.probe") for name in setup["probes"]]
    options = {name: setup[name] for name in _PROBE_OPTIONS if name in setup}
    return setup | {"probes": probes, "probe_options": options}


def _header(header: Values) -> Values:
    mode, part = header["setup"]["mode"], header.get("part") or ""
    if mode in ("lint", "untested") and header.get("command"):
        return header | {"event": "standalone", "folder": header["batch"]["folder"]}
    is_a_filter = part.startswith(("-n ", "only ")) and "--" not in part
    return header | {"is_repeatable": not part or is_a_filter}


def record_of_version_1(values: Values, bits: Any) -> tuple[Values, Any, Any]:
    """Return the head, the differences and the lengths of today's record.

    Version 1 had a bit for each column in each row, with the cases first and then the caches.
    """
    import numpy as np

    cases = len(values["cases"])
    rows = np.unpackbits(bits, axis=1, count=len(values["columns"]))
    rows = np.concatenate([rows[cases:], rows[:cases]])
    flipped = np.diff(rows, axis=0, prepend=np.uint8(0))
    steps = [np.diff(np.flatnonzero(row), prepend=0) for row in flipped]
    head = {key: values[key] for key in ("version", "batch", "contents", "cases", "columns")}
    head["digests"] = {name: str(value) for name, value in values["fingerprints"].items()}
    head["links"] = [f"cache {name}" for name in values["caches"]]
    differences = np.concatenate([np.zeros(0, int), *steps]).astype(np.uint32)
    return head, differences, np.array([len(row) for row in steps], np.uint32)
