"""The summary's account of `lowtide leaks`."""

from collections.abc import Iterator
from typing import Any

from lowtide.quantities import counted
from lowtide.report.document import Block, Heading, Table, Text, Verbatim
from lowtide.report.model import Run

_VERDICTS = {True: "passed", False: "LEAK", None: "not checked"}
_AUDITED = {True: "retains failed tests", False: "clear", None: "could not be probed"}
_CASES_NAMED = 3
_MAX_GROUPS = 20


def leak_blocks(run: Run) -> Iterator[Block]:
    if not run.leaks:
        return
    yield Heading(f"Memory tests of {run.title}")
    verdicts = _VERDICTS if run.setup.release else _VERDICTS | {False: "retains (control)"}
    rows = [[c["name"], verdicts[c["passed"]], c["detail"]] for c in run.leaks["checks"]]
    yield Table(["Check", "Result", "Measured"], rows)
    plugins = ", ".join(run.manifest.get("plugins") or ["none"])
    yield Text(f"Third-party plugins loaded in the nested session: {plugins}.")
    groups: dict[str, list[dict[str, Any]]] = {}
    for leak in run.leaks["leaks"]:
        groups.setdefault(leak["pattern"], []).append(leak)
    for leaks in list(groups.values())[:_MAX_GROUPS]:
        cases = list(dict.fromkeys(leak["case"] for leak in leaks))
        more = f" and {len(cases) - _CASES_NAMED} more" if len(cases) > _CASES_NAMED else ""
        made_by = ", ".join(cases[:_CASES_NAMED]) + more
        kept = counted(len(leaks), leaks[0]["kind"])
        yield Text(
            f"{kept} held by {leaks[0]['holder']}, made by {made_by}:", "bad" * run.setup.release
        )
        yield Verbatim(leaks[0]["chain"])
    if len(groups) > _MAX_GROUPS:
        yield Text(f"results.json has {len(groups) - _MAX_GROUPS} more kinds of chain.")


def audit_blocks(audit: list[dict[str, Any]]) -> Iterator[Block]:
    if audit:
        yield Heading("Installed pytest plugins")
        rows = [[p["plugin"], p["version"], _AUDITED[p["retains"]], p["detail"]] for p in audit]
        yield Table(["Plugin", "Version", "Result", "Evidence"], rows)
        if any(plugin["retains"] for plugin in audit):
            yield Text("lowtide frees failed cases even with these loaded, so they fail no check.")
