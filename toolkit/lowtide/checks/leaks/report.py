"""The summary's account of `lowtide leaks`."""

from collections.abc import Iterator

from msgspec import to_builtins

from lowtide.checks.leaks.events import Audit, Audited, Leak, Leaks
from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import counted
from lowtide.core.config.text import some_of
from lowtide.core.plan.findings import Finding
from lowtide.core.report.answer import Answer, nothing_checked
from lowtide.core.report.document import Block, Heading, Table, Text, Verbatim
from lowtide.core.results.events import Problem
from lowtide.core.results.model import Results, Run

_VERDICTS = {True: "passed", False: "LEAK", None: "not checked"}
_AUDITED = {True: "retains failed tests", False: "clear", None: "could not be probed"}
_MAX_GROUPS = 20


def answer(results: Results) -> Answer:
    audit = results.last(Audit)
    plugins = audit.plugins if audit else []
    # An unaided run is only a control, and is expected to retain.
    found = [each for run in results.runs if run.setup.release for each in run.all(Leaks)]
    failed = [check for each in found for check in each.checks if check.passed is False]
    problems = [
        Problem(Exit.INCOMPLETE, f"{run.label}: the leak checks did not finish")
        for run in results.runs
        if not (run.last(Leaks) or run.problems)
    ]
    if results.skips_every_case:
        problems.append(nothing_checked("no case could be checked"))
    leaks = [
        {"case": leak.case, "chain": leak.chain, "holder": leak.holder, "kind": leak.kind}
        for each in found
        for leak in each.leaks
    ]
    return Answer(
        measurements=[
            *(x for run in results.runs for x in _leak_blocks(run)),
            *_audit_blocks(plugins),
        ],
        failing=[Finding(f"Leak: {check.name}", "", 1, check.detail) for check in failed],
        problems=problems,
        data={"leaks": leaks, "plugins": to_builtins(plugins)},
        data_of_run=lambda run: {"checks": to_builtins(x.checks)} if (x := run.last(Leaks)) else {},
    )


def _leak_blocks(run: Run) -> Iterator[Block]:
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
            f"{kept} held by {leaks[0].holder}, made by {made_by}:",
            "bad" if run.setup.release else "",
        )
        yield Verbatim(leaks[0].chain)
    if len(groups) > _MAX_GROUPS:
        yield Text(f"results.json has {len(groups) - _MAX_GROUPS} more kinds of chain.")


def _audit_blocks(audit: list[Audited]) -> Iterator[Block]:
    if audit:
        yield Heading("Installed pytest plugins")
        rows = [[p.plugin, p.version, _AUDITED[p.retains], p.detail] for p in audit]
        yield Table(["Plugin", "Version", "Result", "Evidence"], rows)
        if any(plugin.retains for plugin in audit):
            yield Text("lowtide frees failed cases even with these loaded, so they fail no check.")
