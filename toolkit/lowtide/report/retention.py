"""The summary's account of `lowtide leaks`."""

from collections.abc import Iterator

from lowtide.config.quantities import counted
from lowtide.config.text import some_of
from lowtide.report.document import Block, Heading, Table, Text, Verbatim
from lowtide.results.events import Audited, Leak, Leaks
from lowtide.results.model import Run

_VERDICTS = {True: "passed", False: "LEAK", None: "not checked"}
_AUDITED = {True: "retains failed tests", False: "clear", None: "could not be probed"}
_MAX_GROUPS = 20


def leak_blocks(run: Run) -> Iterator[Block]:
    if not (found := run.last(Leaks)):
        return
    yield Heading(f"Memory tests of {run.title}")
    verdicts = _VERDICTS if run.setup.release else _VERDICTS | {False: "retains (control)"}
    rows = [[c.name, verdicts[c.passed], c.detail] for c in found.checks]
    yield Table(["Check", "Result", "Measured"], rows)
    plugins = ", ".join((run.manifest and run.manifest.plugins) or ["none"])
    yield Text(f"Third-party plugins loaded in the nested session: {plugins}.")
    groups: dict[str, list[Leak]] = {}
    for leak in found.leaks:
        groups.setdefault(leak.pattern, []).append(leak)
    for leaks in list(groups.values())[:_MAX_GROUPS]:
        made_by = some_of([run.label_of(case) for case in dict.fromkeys(x.case for x in leaks)])
        kept = counted(len(leaks), leaks[0].kind)
        yield Text(
            f"{kept} held by {leaks[0].holder}, made by {made_by}:", "bad" * run.setup.release
        )
        yield Verbatim(leaks[0].chain)
    if len(groups) > _MAX_GROUPS:
        yield Text(f"results.json has {len(groups) - _MAX_GROUPS} more kinds of chain.")


def audit_blocks(audit: list[Audited]) -> Iterator[Block]:
    if audit:
        yield Heading("Installed pytest plugins")
        rows = [[p.plugin, p.version, _AUDITED[p.retains], p.detail] for p in audit]
        yield Table(["Plugin", "Version", "Result", "Evidence"], rows)
        if any(plugin.retains for plugin in audit):
            yield Text("lowtide frees failed cases even with these loaded, so they fail no check.")
