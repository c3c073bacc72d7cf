"""Turn a recorded run back into an order for this machine, and say what differs here."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from lowtide.errors import InputError
from lowtide.job import batch_from_json
from lowtide.plan.census import Entry, make_plan
from lowtide.plan.shards import Shard
from lowtide.quantities import show_size
from lowtide.report.document import Block, Heading, Table, Text
from lowtide.report.model import Run
from lowtide.run import provenance
from lowtide.run.series import Order
from lowtide.settings import Settings

_MACHINE_FACTS = ("python", "platform", "cores")


def order_for(run: Run, settings: Settings) -> Order:
    if command := run.header.get("command"):
        raise InputError(
            "this result is of a command, which lowtide will not run from a downloaded file. "
            f"If you trust it, use: lowtide reproduce -- {command}"
        )
    recorded = batch_from_json(run.header["batch"])
    local = {**os.environ, **settings.batches.get(recorded.name, {}).get("env", {})}
    env = {
        name: local[name] if value == provenance.HIDDEN else value
        for name, value in recorded.env.items()
        if value != provenance.HIDDEN or name in local
    }
    folder = str(settings.folder) if recorded.named else os.getcwd()
    rootdir = recorded.rootdir if recorded.rootdir and os.path.isdir(recorded.rootdir) else None
    paths = run.header["targets"]
    plan = make_plan(replace(recorded, paths=paths, folder=folder, env=env, rootdir=rootdir))
    entries = plan.entries
    if run.header["shard"]["count"] > 1:
        wanted = {Entry(path, index).id for path, index, *_ in run.header["entries"]}
        entries = [entry for entry in entries if entry.id in wanted]
    setup = replace(run.setup, pdb=False, coverage=None, reserve=None)
    setup = replace(setup, workers=run.manifest.get("workers", setup.workers))
    shard = Shard(**run.header["shard"], entries=entries)
    return Order(plan, shard, setup, replayed=list(run.sequences.values()))


def differences(replays: Sequence[tuple[Run, Order]]) -> Iterator[Block]:
    here = provenance.describe_machine()
    rows = dict.fromkeys(row for run, order in replays for row in _rows(run, order, here))
    yield Heading("What differs on this machine")
    if rows:
        yield Table(["What", "Recorded", "Here"], list(rows))
    else:
        yield Text("Nothing: the versions, the machine and the test files are as recorded.")


def _rows(run: Run, order: Order, here: dict[str, Any]) -> Iterator[tuple[str, str, str]]:
    there = run.header["machine"]
    facts = [(name, str(there[name]), str(here[name])) for name in _MACHINE_FACTS]
    facts.append(("memory", show_size(there["memory_bytes"]), show_size(here["memory_bytes"])))
    facts.append((f"test files of {run.batch}", run.header["plan"]["digest"], order.plan.digest))
    for name, value in run.header["batch"]["env"].items():
        if name not in order.plan.batch.env:
            facts.append((f"variable {name}", value, "not set"))
    for name in sorted({*there["packages"], *here["packages"]}):
        versions = [machine["packages"].get(name, "not installed") for machine in (there, here)]
        facts.append((name, *versions))
    return (fact for fact in facts if fact[1] != fact[2])
