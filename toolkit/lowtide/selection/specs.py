"""Make a run record, and select against an earlier record."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from lowtide.core.command.request import Request
from lowtide.core.config.errors import InputError
from lowtide.core.config.git import ask_git
from lowtide.core.config.settings import DEFAULT_AFFECTED_IGNORE
from lowtide.core.config.setup import RECORDING_PROBE
from lowtide.core.results.events import Machine
from lowtide.core.results.folder import record_name
from lowtide.core.run import provenance
from lowtide.core.run.spec import PreviousRecord, RunSelector, RunSpec
from lowtide.selection.messages import ONLY_THE_SNAPSHOT


@dataclass(frozen=True)
class RecordingRequest:
    ignore: Sequence[str]
    previous: PreviousRecord | None

    @property
    def selects(self) -> bool:
        return bool(self.previous and not self.previous.is_audit)

    def start(self, spec: RunSpec, machine: Machine, scratch: str) -> RunSelector:
        # The import is late, because numpy would add to the peak of a run that records nothing.
        from lowtide.selection.selector import Selector

        return Selector(spec, machine, self.previous, self.ignore, scratch)


def recording(spec: RunSpec, request: Request, previous: PreviousRecord | None = None) -> RunSpec:
    if previous and not previous.is_audit and request.limits_growth:
        previous = replace(previous, why_everything="a limit on growth needs a whole run")
    # The engine fills in a breakdown from a set, so another seed would look like a change.
    seed = provenance.choose_hash_seed(default=1)
    setup = spec.setup.with_probe(RECORDING_PROBE).changed(hash_seed=seed)
    ignore = request.chosen("affected-ignore", DEFAULT_AFFECTED_IGNORE)
    return replace(spec, setup=setup, recording=RecordingRequest(ignore, previous))


def selecting(spec: RunSpec, request: Request, folder: Path) -> RunSpec:
    """Make the run skip the cases that nothing has affected since the record in this folder."""
    commit = ("rev-parse", "--verify", "--end-of-options", f"{folder}^{{commit}}")
    if not folder.is_dir() and ask_git(spec.plan.batch.folder, *commit):
        raise InputError(
            f"--affected-since takes a folder of results, and {folder} is a git revision: "
            f"use `lowtide review --against {folder}`"
        )
    return recording(spec, request, find_record(folder, spec.plan.batch.name, is_audit=False))


def taking_a_snapshot(spec: RunSpec, request: Request) -> RunSpec:
    """Make a side that can select with another's record, and that watches none of its own cases."""
    spec = recording(spec, request)
    return replace(spec, setup=spec.setup.with_probe(RECORDING_PROBE, **{ONLY_THE_SNAPSHOT: True}))


def find_record(folder: Path, batch: str, *, is_audit: bool) -> PreviousRecord:
    whole, part = (folder / record_name(batch, is_part=each) for each in (False, True))
    # Paths name a batch, and the record of other paths may well hold some of the same cases.
    others = sorted(folder.glob("records/*.npz"), key=lambda file: -file.stat().st_size)
    file = next((each for each in (whole, part, *others) if each.exists()), whole)
    return PreviousRecord(str(folder), file.read_bytes() if file.is_file() else None, is_audit)
