"""Read result folders, join shards, and prove that every planned case has one outcome."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from lowtide.errors import Exit, InputError
from lowtide.report.model import DamagedError, Problem, Run, read_run


@dataclass
class Loaded:
    runs: list[Run] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    """Those that belong to no single run."""
    journals: list[Path] = field(default_factory=list)


def load(folders: Sequence[Path]) -> Loaded:
    """Each folder is a result folder, or holds some one level down, as downloaded artifacts do."""
    loaded = Loaded()
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"no such result folder: {folder}")
        homes = [folder] if (folder / "journals").is_dir() else sorted(folder.glob("*/"))
        journals = [file for home in homes for file in sorted(home.glob("journals/*.jsonl"))]
        if not journals:
            loaded.problems.append(Problem(Exit.INCOMPLETE, f"{folder} holds no journal"))
        for journal in journals:
            loaded.journals.append(journal)
            try:
                loaded.runs.append(read_run(journal))
            except DamagedError as error:
                loaded.problems.append(Problem(Exit.INCOMPLETE, str(error)))
    loaded.problems += missing_runs(loaded.runs)
    return loaded


def missing_runs(runs: Sequence[Run]) -> list[Problem]:
    """A command that was killed between two runs leaves journals that each look whole."""
    commands: dict[str, list[Run]] = {}
    for run in runs:
        commands.setdefault(run.header["series"], []).append(run)
    problems = []
    for made in commands.values():
        planned = max(run.header["planned_runs"] for run in made)
        found = len({run.header["position"] for run in made})
        if found < planned:
            text = f"the command that ran {made[0].title} made only {found} of its {planned} runs"
            problems.append(Problem(Exit.INCOMPLETE, text))
    return problems


def merge(runs: Sequence[Run]) -> list[Run]:
    groups: dict[tuple[object, ...], list[Run]] = {}
    for run in runs:
        compared = run.header.get("compared", {})
        key = (run.batch, run.setup.mode, run.size, run.setup.release, *compared.values())
        groups.setdefault(key, []).append(run)
    return [
        group[0] if len(group) == 1 and not group[0].is_one_of_several_shards else _join(group)
        for group in groups.values()
    ]


def _join(shards: list[Run]) -> Run:
    shards.sort(key=lambda run: run.header["shard"]["number"])
    first = shards[0]
    whole = Run(first.header, first.setup, shards=shards)
    whole.finish = first.finish if all(shard.finish for shard in shards) else None
    whole.peak_bytes = max(shard.peak_bytes for shard in shards)
    whole.wall_seconds = max(shard.wall_seconds for shard in shards)
    whole.cpu_seconds = sum(shard.cpu_seconds for shard in shards)
    deselected = [case for shard in shards for case in shard.manifest.get("deselected", ())]
    whole.manifest = {**first.manifest, "deselected": deselected}
    for shard in shards:
        name = f"shard {shard.shard_label}"
        whole.problems += [replace(each, text=f"{name}: {each.text}") for each in shard.problems]
        whole.notes += [f"{name}: {note}" for note in shard.notes]
        whole.builds += shard.builds
        whole.breaches += shard.breaches
        whole.worker_changes += shard.worker_changes
        whole.counters += shard.counters
        for case in shard.cases.values():
            if case.id not in whole.cases or case.is_bad:
                whole.cases[case.id] = case
    whole.problems += [Problem(Exit.INCOMPLETE, text) for text in _faults(shards)]
    return whole


def _faults(shards: Sequence[Run]) -> list[str]:
    for what, values in {
        "were made from different plans": [run.header["plan"]["digest"] for run in shards],
        "split the plan differently (check N and --durations)": [
            "{count}-way {split}".format(**run.header["shard"]) for run in shards
        ],
        "measured different metrics": [run.header["metric"] for run in shards],
    }.items():
        if len(set(values)) > 1:
            pairs = zip(shards, values, strict=True)
            listed = ", ".join(f"shard {run.shard_label} has {value}" for run, value in pairs)
            return [f"the shards {what}: {listed}"]
    count = shards[0].header["shard"]["count"]
    seen = Counter(run.header["shard"]["number"] for run in shards)
    faults = [
        f"shard {number}/{count} is "
        + (f"duplicated ({seen[number]} copies)" if seen[number] else "missing")
        for number in range(1, count + 1)
        if seen[number] != 1
    ]
    if faults:
        return faults
    entries = [(path, index) for run in shards for path, index, *_ in run.header["entries"]]
    planned = shards[0].header["plan"]["entries"]
    if not len(entries) == len(set(entries)) == planned:
        return [f"the shards hold {len(set(entries))} of the {planned} planned entries"]
    owners = Counter(case for run in shards for case in run.cases)
    return [f"{case} is in {times} shards" for case, times in owners.items() if times > 1][:20]
