"""`lowtide report`."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lowtide import folder
from lowtide.cli.options import Parser, read_gate
from lowtide.errors import Exit, InputError
from lowtide.folder import OutFolder
from lowtide.report import merge
from lowtide.report.findings import Findings
from lowtide.report.publish import publish
from lowtide.runners import parse_runner


def main(parser: Parser, words: Sequence[str]) -> Exit:
    text = f"a result folder, or a folder of them (default: {folder.DEFAULT})"
    parser.add_argument("folders", nargs="*", type=Path, metavar="DIR", help=text)
    parser.add_config()
    parser.add_out(default=None)
    parser.value("--runner", "NAME", parse_runner, "measure headroom against this runner instead")
    parser.add_gate()
    arguments = parser.read(words)

    folders = arguments.folders or [Path(folder.DEFAULT)]
    gate, loaded = read_gate(arguments), merge.load(folders)
    for run in loaded.runs:
        gate.require_metric(run.header["metric"])
        run.setup = replace(run.setup, runner=arguments.runner or run.setup.runner)
    homes = {journal.resolve().parents[1] for journal in loaded.journals}
    is_single = len(folders) == 1 and homes == {folders[0].resolve()}
    target = arguments.out or (folders[0] if is_single else Path(folder.DEFAULT))
    if target.resolve() in homes and len(homes) > 1:
        raise InputError(f"{target} is one of the folders to merge: choose another --out")

    findings = Findings(merge.merge(loaded.runs), loaded.problems, gate)
    with contextlib.closing(OutFolder(target)) as out:
        if target.resolve() in homes:
            out.require(folder.REPORTS)
        else:
            out.clear()
            # With the journals beside them, the merged reports can be rebuilt and replayed too.
            for position, journal in enumerate(loaded.journals, 1):
                name = f"journals/{out.stem(position, journal.stem.partition('-')[2])}.jsonl"
                out.claim(name).write_bytes(journal.read_bytes())
        publish(findings, out)
    return findings.status
