"""Turn a recorded run back into a spec for this machine, and say what differs here."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from lowtide.core.command.batches import choose_batches, installed_countries
from lowtide.core.command.request import Request
from lowtide.core.config.errors import InputError
from lowtide.core.config.quantities import show_size
from lowtide.core.config.secrets import without_secrets
from lowtide.core.config.setup import COVERAGE_PROBE, RECORDING_PROBE
from lowtide.core.config.text import some_of
from lowtide.core.plan.batch import Batch, locate
from lowtide.core.plan.files import changed, installed_package
from lowtide.core.plan.planner import make_plan
from lowtide.core.plan.shards import Shard
from lowtide.core.plan.sources import find_sources
from lowtide.core.results import events
from lowtide.core.results.model import Run
from lowtide.core.run import provenance
from lowtide.core.run.spec import RunSpec

_OWN_PROBE = re.compile(r"lowtide\.[a-z_.]+[._]probe")
_NOT_REPLAYED = (COVERAGE_PROBE, RECORDING_PROBE)


def spec_for(run: Run, request: Request, source: Path) -> RunSpec:
    """Make the spec. A journal is data, so it chooses no code to run and no variable to set."""
    header = run.header
    if header.command:
        raise InputError(
            "this result is of a command, which lowtide will not run from a downloaded file. "
            f"If you trust it, use: lowtide reproduce -- {header.command}"
        )
    plan = make_plan(_local_batch(header, request, source))
    entries = plan.entries
    if header.shard.count > 1 or header.rerun is not None:
        wanted = {entry[:2] for entry in header.entries}
        entries = [entry for entry in entries if (entry.path, entry.index) in wanted]
    probes = [x for x in run.setup.probes if _OWN_PROBE.fullmatch(x) and x not in _NOT_REPLAYED]
    setup = run.setup.changed(
        pdb=False,
        reserve=None,
        probes=probes,
        coverage=None,
        workers=run.manifest.workers if run.manifest else run.setup.workers,
        allow_plugins=request.chosen("allow-plugins", ()),
    )
    shard = Shard(header.shard.number, header.shard.count, entries, header.shard.split)
    sequences = list(run.sequences.values())
    return RunSpec(
        plan,
        shard,
        setup,
        find_sources(plan),
        replayed=sequences,
        is_narrowed=header.rerun is not None,
        python_tests=header.rerun or {},
    )


def _local_batch(header: events.Header, request: Request, source: Path) -> Batch:
    """Take the cases from the journal, and all else from the command line and the settings."""
    recorded, given = header.batch, dict(request.given)
    is_named = recorded.named and recorded.name in request.settings.batches
    given |= {"paths": [] if is_named else header.targets, "batch": [recorded.name] * is_named}
    if "country" not in request.settings.values and recorded.country in installed_countries():
        is_in_the_batch = is_named and "country" in request.settings.batches[recorded.name]
        given = given if is_in_the_batch else {"country_package": recorded.country} | given
    (local,) = choose_batches(replace(request, given=given))
    options = replace(recorded.options, display={})
    batch = replace(
        local,
        name=recorded.name,
        paths=header.targets,
        narrowed=recorded.narrowed,
        exclude=[
            *recorded.exclude,
            *([str(source)] if source.is_relative_to(local.folder) else []),
        ],
        only_yaml=recorded.only_yaml,
        options=replace(
            options, extensions=local.options.extensions, reforms=local.options.reforms
        ),
    )
    # pytest would run the conftests around any path.
    for target in locate(batch)[0]:
        is_ours = bool(target.path.is_relative_to(batch.folder) or installed_package(target.path))
        is_ours = is_ours or (is_named and target in locate(local)[0])
        if not is_ours or target.path.is_relative_to(source):
            raise InputError(
                f"{source} names {target.path}, which is not among this project's tests"
            )
    return batch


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
    recorded, local = run.header.batch, spec.plan.batch
    local_env = without_secrets(local.env)
    for name in changed(recorded.env, local_env):
        yield f"variable {name}", recorded.env.get(name, "not set"), local_env.get(name, "not set")
    yield "country", recorded.country, local.country
    old_root, root = (os.path.basename(x.rootdir or "not given") for x in (recorded, local))
    yield "--rootdir", old_root, root
    for what, before, now in (
        ("--extensions", recorded.options.extensions, local.options.extensions),
        ("--reforms", recorded.options.reforms, local.options.reforms),
        ("allow-plugins", run.setup.allow_plugins, spec.setup.allow_plugins),
        ("probes", [x for x in run.setup.probes if x not in _NOT_REPLAYED], spec.setup.probes),
    ):
        yield what, ", ".join(before) or "none", ", ".join(now) or "none"
    for name in changed(there.packages, here.packages):
        yield (
            name,
            there.packages.get(name, "not installed"),
            here.packages.get(name, "not installed"),
        )
