"""Commands that repeat part of a run."""

import os
import shlex
from collections.abc import Sequence

from lowtide.core.config.quantities import MIB
from lowtide.core.config.setup import CALCULATION_PROBE
from lowtide.core.plan.batch import CaseId
from lowtide.core.results.model import Case, Run


def rerun_command(run: Run, case: Case) -> str:
    extra = []
    if case.outcome == "out_of_memory" and run.setup.memory:
        extra += ["--memory", exact_size(run.setup.memory)]
    if case.outcome == "timed_out":
        extra += ["--case-timeout", f"{run.setup.case_timeout:g}"]
    return run_command(run, [_argument(run, case)], [*extra, *_exact(run)])


def next_step(run: Run, case: Case) -> str | None:
    """Return the command that looks into a YAML case which failed, and would fail alone too."""
    is_useful = case.outcome == "failed" and case.index is not None and not case.ran_after
    if not (is_useful and run.has_sources) or CALCULATION_PROBE in run.setup.probes:
        return None
    return run_command(run, [_argument(run, case)], _exact(run), "explain")


def pollution_command(run: Run, victim: Case, culprits: Sequence[str]) -> str:
    cases = [*(run.cases[case] for case in culprits), victim]
    extra = ["--order", "given", *_exact(run)]
    return run_command(run, [_argument(run, case) for case in cases], extra)


def run_command(run: Run, paths: Sequence[str], extra: Sequence[str], command: str = "run") -> str:
    """Write a command to be run from the folder that the run was started in."""
    batch, words = run.header.batch, ["lowtide", command]
    words += [f"./{path}" if path.startswith("-") else path for path in paths]
    if batch.named:
        words += _option("--batch", batch.name)
        if batch.config:
            words += _option("--config", batch.config)
    words += _option("-c", batch.country)
    options = batch.options
    if options.name_filter is not None and not any(":" in path for path in paths):
        words += _option("--name_filter", options.name_filter)
    for flag, loaded in (("-e", options.extensions), ("-r", options.reforms)):
        words += [flag, *loaded] if loaded else []
    for flag, names in (("-o", options.only_variables), ("-i", options.ignore_variables)):
        words += [flag, *names] if names is not None else []
    # Without a settings file, pytest's root depends on the paths, and decides which conftests load.
    root = batch.rootdir or (run.manifest.rootdir if run.manifest else ".")
    if batch.rootdir or os.path.isabs(root):
        words += _option("--rootdir", root)
    return shlex.join([*words, *extra])


def exact_size(size: int) -> str:
    return f"{size // MIB}MiB" if size >= 64 * MIB else f"{size}B"


def _argument(run: Run, case: Case) -> str:
    """Return the case's place, or its id if the place would select another case too."""
    if case.index is None or not run.has_sources:
        return case.id
    neighbours = (run.cases.get(str(CaseId(case.path, case.index + step))) for step in (-1, 1))
    is_shared = any(other and other.line == case.line for other in neighbours)
    return case.id if is_shared else case.place


def _exact(run: Run) -> list[str]:
    return ["--exact"] if run.setup.exact else []


def _option(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]
