"""Turn a recorded run back into a spec for this machine, and say what differs here."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import show_size
from lowtide.core.config.secrets import HIDDEN
from lowtide.core.config.settings import Settings
from lowtide.core.config.setup import COVERAGE_PROBE, RECORDING_PROBE
from lowtide.core.config.text import some_of
from lowtide.core.plan.planner import make_plan
from lowtide.core.plan.shards import Shard
from lowtide.core.plan.sources import changed, find_sources
from lowtide.core.results import events
from lowtide.core.results.model import Run
from lowtide.core.run import provenance
from lowtide.core.run.spec import RunSpec


def spec_for(run: Run, settings: Settings) -> RunSpec:
    header, recorded = run.header, run.header.batch
    if header.command:
        raise InputError(
            "this result is of a command, which lowtide will not run from a downloaded file. "
            f"If you trust it, use: lowtide reproduce -- {header.command}"
        )
    local = {**os.environ, **settings.batches.get(recorded.name, {}).get("env", {})}
    env = {
        name: local[name] if value == HIDDEN else value
        for name, value in recorded.env.items()
        if value != HIDDEN or name in local
    }
    folder = str(settings.folder) if recorded.named else os.getcwd()
    rootdir = recorded.rootdir if recorded.rootdir and os.path.isdir(recorded.rootdir) else None
    plan = make_plan(
        replace(recorded, paths=header.targets, folder=folder, env=env, rootdir=rootdir)
    )
    entries = plan.entries
    if header.shard.count > 1 or header.rerun is not None:
        wanted = {entry[:2] for entry in header.entries}
        entries = [entry for entry in entries if (entry.path, entry.index) in wanted]
    probes = [name for name in run.setup.probes if name not in (COVERAGE_PROBE, RECORDING_PROBE)]
    setup = replace(run.setup, pdb=False, reserve=None, probes=probes).changed(coverage=None)
    setup = setup.changed(workers=run.manifest.workers if run.manifest else setup.workers)
    shard = Shard(header.shard.number, header.shard.count, entries, header.shard.split)
    sequences = list(run.sequences.values())
    return RunSpec(
        plan, shard, setup, find_sources(plan), replayed=sequences, only_python_tests=header.rerun
    )


def differences(replays: Sequence[tuple[Run, RunSpec]]) -> events.Differences:
    here = provenance.describe_machine()
    facts = (fact for run, spec in replays for fact in _facts(run, spec, here))
    return events.Differences(list(dict.fromkeys(fact for fact in facts if fact[1] != fact[2])))


def _facts(run: Run, spec: RunSpec, here: events.Machine) -> Iterator[tuple[str, str, str]]:
    there = run.header.machine
    yield "python", there.python, here.python
    yield "platform", there.platform, here.platform
    yield "cores", str(there.cores), str(here.cores)
    yield "memory", show_size(there.memory_bytes), show_size(here.memory_bytes)
    yield f"test files of {run.batch}", run.header.plan.digest, spec.plan.digest
    sources = run.last(events.SourceDigests)
    if sources and (names := changed(sources.code, spec.sources.digests)):
        yield "code", run.header.commit or sources.digest, f"differs in {some_of(names)}"
    for name, value in run.header.batch.env.items():
        if name not in spec.plan.batch.env:
            yield f"variable {name}", value, "not set"
    for name in changed(there.packages, here.packages):
        yield (
            name,
            there.packages.get(name, "not installed"),
            here.packages.get(name, "not installed"),
        )
