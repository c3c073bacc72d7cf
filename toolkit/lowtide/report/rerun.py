"""Commands that repeat part of a run."""

import os
import shlex
from collections.abc import Sequence

from lowtide.quantities import MIB
from lowtide.report.model import Case, Run


def rerun_command(run: Run, case: Case) -> str:
    extra = []
    if case.outcome == "out_of_memory" and run.setup.memory:
        extra += ["--memory", exact_size(run.setup.memory)]
    if case.outcome == "timed_out":
        extra += ["--case-timeout", f"{run.setup.case_timeout:g}"]
    if run.setup.exact:
        extra.append("--exact")
    return run_command(run, [case.id], extra)


def run_command(run: Run, paths: Sequence[str], extra: Sequence[str]) -> str:
    """To be run from the folder that the run itself was started in, or its project's."""
    batch, words = run.header["batch"], ["lowtide", "run"]
    words += [f"./{path}" if path.startswith("-") else path for path in paths]
    if batch["named"]:
        words += _option("--batch", batch["name"])
        if batch.get("config"):
            words += _option("--config", batch["config"])
    words += _option("-c", batch["country"])
    options = batch["options"]
    if options["name_filter"] is not None and not any("::" in path for path in paths):
        words += _option("--name_filter", options["name_filter"])
    for flag, name in {"-e": "extensions", "-r": "reforms"}.items():
        words += [flag, *options[name]] if options[name] else []
    for flag, name in {"-o": "only_variables", "-i": "ignore_variables"}.items():
        words += [flag, *options[name]] if options[name] is not None else []
    # Without a settings file, pytest's root depends on the paths, and decides which conftests load.
    root = batch["rootdir"] or run.manifest.get("rootdir", ".")
    if batch["rootdir"] or os.path.isabs(root):
        words += _option("--rootdir", root)
    return shlex.join([*words, *extra])


def exact_size(size: int) -> str:
    return f"{size // MIB}MiB" if size >= 64 * MIB else f"{size}B"


def _option(flag: str, value: str) -> list[str]:
    return [f"{flag}={value}"] if value.startswith("-") else [flag, value]
