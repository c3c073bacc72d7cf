"""`lowtide leaks`: its options, its runs and its answer."""

import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import to_builtins

from lowtide.checks.leaks.events import Audit, Audited, Leak, Leaks
from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config import quantities
from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.quantities import counted
from lowtide.core.config.setup import Setup
from lowtide.core.config.text import one_line, some_of
from lowtide.core.report.answer import Answer, nothing_checked
from lowtide.core.report.document import Block, Heading, Table, Text, Verbatim
from lowtide.core.report.terminal import say
from lowtide.core.results.events import Finding, Problem
from lowtide.core.results.model import Results, Run
from lowtide.core.run.command_runs import CommandRuns
from lowtide.core.run.nested import NestedSessionError, run_nested
from lowtide.core.worker.isolation import installed_plugins, resolve_plugins

_FEWEST_CASES, _DEFAULT_CASES = 9, 300
_DEFAULT_THRESHOLD = 2 * 10**6
_TEST = "from lowtide.checks.leaks.canary import fail\n\n\ndef test_probe():\n    fail()\n"
_TIMEOUT = 120.0
_VERDICTS = {True: "passed", False: "LEAK", None: "not checked"}
_AUDITED = {True: "retains failed tests", False: "clear", None: "could not be probed"}
_MAX_GROUPS = 20


def _add_arguments(parser: Parser) -> None:
    options.add_cases(parser)
    options.add_limits(
        parser, "stop a session that grows past this (default: only to save this machine)"
    )
    options.add_cache_size(parser)
    parser.group = Group.OWN
    text = "an installed pytest plugin to load in the nested session; may repeat"
    parser.add("--allow-plugin", text, action="append", dest="allow_plugins", metavar="NAME")
    text = "the growth that is a leak (default: 2MB)"
    parser.value("--leak-threshold", "SIZE", quantities.parse_size, text)
    text = f"how many cases each growth check runs (default: {_DEFAULT_CASES})"
    parser.value("--leak-cases", "N", quantities.parse_count, text)
    parser.switch("--exact", "load and copy the engine's own way")
    parser.switch("--control", "also measure the engine's own runner, for comparison")
    parser.switch("--no-audit", "do not probe the installed pytest plugins")


def _main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = _setup(request)
    control = setup.changed(release=False, reform_cache_size=None, exact=True)
    setups = [setup, control] if "control" in request.given else [setup]
    specs = make_specs(request, *setups)

    def work(command_runs: CommandRuns) -> None:
        command_runs.run_all(specs)
        if "no_audit" not in request.given and not command_runs.interrupts.received:
            say("lowtide: probing the installed pytest plugins")
            command_runs.append(Audit(audit_plugins()))

    return execute(request, out, len(specs), work)


def _setup(request: Request) -> Setup:
    if (cases := request.given.get("leak_cases", _DEFAULT_CASES)) < _FEWEST_CASES:
        raise InputError(f"--leak-cases must be at least {_FEWEST_CASES}")
    allowed = resolve_plugins(request.chosen("allow-plugins", ()))
    threshold = request.chosen("leak-threshold", _DEFAULT_THRESHOLD)
    setup = request.measuring().changed(
        exact="exact" in request.given,
        reform_cache_size=request.cache_size(),
        isolated=True,
        allow_plugins=[entry.name for entry in allowed],
    )
    return setup.with_probe(
        "lowtide.checks.leaks.probe", leak_threshold=threshold, leak_cases=cases
    )


def audit_plugins() -> list[Audited]:
    plugins = installed_plugins()
    retains, detail = _probe([]) if plugins else (False, "")
    spoiled = None if retains is False else (None, f"the probe misfires with no plugin: {detail}")
    rows = []
    for entry in plugins:
        retains, detail = spoiled or _probe([entry.name])
        version = f"{entry.dist.name} {entry.dist.version}" if entry.dist else ""
        rows.append(Audited(entry.name, version, retains, detail))
    return rows


def _probe(allow: Sequence[str]) -> tuple[bool | None, str]:
    with tempfile.TemporaryDirectory(prefix="lowtide-") as scratch:
        test, answer = Path(scratch, "test_probe.py"), Path(scratch, "found.json")
        test.write_text(_TEST)
        arguments = ["-c", os.devnull, f"--rootdir={scratch}", f"--confcutdir={scratch}"]
        try:
            result = run_nested(
                *arguments, "-p", "lowtide.checks.leaks.canary", test, allow=allow, timeout=_TIMEOUT
            )
        except NestedSessionError as error:
            return None, one_line(str(error).strip().splitlines()[-1])
        found = json.loads(answer.read_text() if answer.exists() else "{}")
    if not found.get("ran") or list(result.plugins) != list(allow):
        return None, f"pytest ended with status {result.exit_code} before the probe ran"
    return (True, found["chains"][0]) if found["chains"] else (False, "")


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


COMMAND = Command(
    "tests/income_tax.yaml",
    _add_arguments,
    _main,
    answer,
    {"leak-threshold": quantities.parse_size},
)
