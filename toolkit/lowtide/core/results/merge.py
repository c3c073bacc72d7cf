"""Read result folders, join shards, and prove that every planned case has one outcome."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lowtide.core.config.errors import Exit, InputError
from lowtide.core.config.text import some_of
from lowtide.core.plan.files import changed
from lowtide.core.results import events
from lowtide.core.results.events import Problem
from lowtide.core.results.folder import state_of
from lowtide.core.results.model import Run, StandaloneJournal
from lowtide.core.results.reader import DamagedError, read_journal
from lowtide.core.results.verdict_inputs import verdict_inputs

# These concern only the command that ran a shard. Its other events count for the whole.
_NOT_JOINED = (
    *(events.Gate, events.Merged, events.Interrupted, events.Concluded, events.CoverageTotal),
    *(events.Differences, events.Conclusion),
)


@dataclass
class ReadFolders:
    by_journal: dict[Path, Run] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    """The problems that belong to no single run."""
    damaged: list[Problem] = field(default_factory=list)
    """The journals that cannot be read. A copy of one shows the same problem again."""
    standalone: list[StandaloneJournal] = field(default_factory=list)
    journals: list[Path] = field(default_factory=list)
    outdated: list[Path] = field(default_factory=list)
    """The folders whose journals are older than a command that never got going."""

    @property
    def runs(self) -> list[Run]:
        return list(self.by_journal.values())


def load(folders: Sequence[Path], *, even_if_outdated: bool = False) -> ReadFolders:
    """Read result folders, or folders that hold some one level down, as downloaded artifacts do."""
    loaded, read = ReadFolders(), {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"no such result folder: {folder}")
        is_one = (folder / "journals").is_dir() or state_of(folder)
        homes = [folder] if is_one else sorted(folder.glob("*/"))
        outdated_homes = [home for home in homes if state_of(home) and not even_if_outdated]
        loaded.outdated += outdated_homes
        loaded.problems += [Problem(Exit.INCOMPLETE, never_started(x)) for x in outdated_homes]
        homes = [home for home in homes if home not in outdated_homes]
        journals = [file for home in homes for file in sorted(home.glob("journals/*.jsonl"))]
        if not journals and not outdated_homes:
            loaded.problems.append(Problem(Exit.INCOMPLETE, f"{folder} holds no journal"))
        for journal in journals:
            loaded.journals.append(journal)
            try:
                found = read_journal(journal)
            except DamagedError as error:
                loaded.damaged.append(Problem(Exit.INCOMPLETE, str(error)))
                continue
            if isinstance(found, Run):
                read[journal] = found
            else:
                loaded.standalone.append(found)
    outdated = _superseded(read)
    loaded.journals = [journal for journal in loaded.journals if journal not in outdated]
    loaded.by_journal = {journal: run for journal, run in read.items() if journal not in outdated}
    loaded.problems += missing_runs(loaded.runs)
    return loaded


def never_started(folder: Path) -> str:
    return (
        f"the latest command in {folder} was stopped before it started a case, and any results "
        "there are of an earlier one"
    )


def _superseded(runs: Mapping[Path, Run]) -> set[Path]:
    """Return the journals of shards that "re-run failed jobs" has since run again."""
    attempts = {
        journal: ((run.header.attempt[0], run.title, run.setup.mode), run.header.attempt[1])
        for journal, run in runs.items()
        if run.header.attempt
    }
    newest = dict(sorted(attempts.values()))
    return {journal for journal, (job, attempt) in attempts.items() if attempt < newest[job]}


def by_command(runs: Sequence[Run]) -> list[list[Run]]:
    commands: dict[str, list[Run]] = {}
    for run in runs:
        commands.setdefault(run.header.series, []).append(run)
    return list(commands.values())


def missing_runs(runs: Sequence[Run]) -> list[Problem]:
    """Find commands that were killed between two runs, since each of their journals looks whole."""
    problems = []
    for made in by_command(runs):
        planned = max(run.header.planned_runs for run in made)
        found = len({run.header.position for run in made})
        if found < planned:
            text = f"the command that ran {made[0].title} made only {found} of its {planned} runs"
            problems.append(Problem(Exit.INCOMPLETE, text))
        elif all(run.header.concludes and run.finish for run in made) and not any(
            run.last(events.Concluded) for run in made
        ):
            text = f"the command that ran {made[0].title} was stopped just before its verdict"
            problems.append(Problem(Exit.INCOMPLETE, text))
    return problems


def merge(runs: Sequence[Run]) -> list[Run]:
    groups: dict[object, list[Run]] = {}
    for run in runs:
        header, setup = run.header, run.setup
        key = (run.batch, setup.mode, run.size, setup.release, header.compared, header.verifies)
        # A replay of one shard was never meant to be the whole.
        groups.setdefault(id(run) if header.replays else key, []).append(run)
    return [
        first
        if not others and (first.header.shard.count == 1 or first.header.replays)
        else _join([first, *others])
        for first, *others in groups.values()
    ]


def _join(shards: list[Run]) -> Run:
    shards.sort(key=lambda run: run.header.shard.number)
    first = shards[0]
    whole = Run(first.header, first.setup, manifest=first.manifest, shards=shards)
    whole.finish = first.finish if all(shard.finish for shard in shards) else None
    whole.peak_bytes = max(shard.peak_bytes for shard in shards)
    whole.wall_seconds = max(shard.wall_seconds for shard in shards)
    whole.cpu_seconds = sum(shard.cpu_seconds for shard in shards)
    for shard in shards:
        name = f"shard {shard.shard_label}"
        whole.problems += [Problem(p.status, f"{name}: {p.text}", p.detail) for p in shard.problems]
        whole.notes += [f"{name}: {note}" for note in shard.notes]
        whole.details += [note for note in shard.details if note not in whole.details]
        whole.halted = whole.halted or shard.halted
        whole.session_wide = whole.session_wide or shard.session_wide
        whole.deselected |= shard.deselected
        whole.warnings |= shard.warnings
        whole.counters += shard.counters
        for kind, found in shard.others.items():
            if kind not in _NOT_JOINED:
                whole.others.setdefault(kind, []).extend(found)
        for case in shard.cases.values():
            if case.id not in whole.cases or case.is_bad:
                whole.cases[case.id] = case
    faults = next(filter(None, (list(check(shards)) for check in (_unlike, _gaps))), [])
    whole.problems += [Problem(Exit.INCOMPLETE, text) for text in faults]
    return whole


def _unlike(shards: Sequence[Run]) -> Iterator[str]:
    """Yield the first way in which the shards are not parts of one run."""
    headers = [run.header for run in shards]
    for what, values in {
        "were made from different plans": [header.plan.digest for header in headers],
        "split the plan differently (check N and --durations)": [
            f"{header.shard.count}-way {header.shard.split}" for header in headers
        ],
        "measured different metrics": [header.metric for header in headers],
        "are not all of the whole suite": [header.part or "all its cases" for header in headers],
    }.items():
        if len(set(values)) > 1:
            pairs = zip(shards, values, strict=True)
            listed = ", ".join(f"shard {run.shard_label} has {value}" for run, value in pairs)
            yield f"the shards {what}: {listed}"
            return
    choices = {
        repr(each.because) if each and not (each.is_audit or each.everything) else ""
        for each in (run.last(events.Selection) for run in shards)
    }
    if len(choices) > 1:
        yield "the shards selected different cases: give each the same --affected-since"
        return
    for run in shards[1:]:
        if names := code_differences(shards[0], run):
            labels = " and ".join(
                each.shard_label
                + (f" (commit {each.header.commit[:10]})" if each.header.commit else "")
                for each in (shards[0], run)
            )
            yield f"shards {labels} ran different code: they differ in {some_of(names)}"
            return


def code_differences(one: Run, other: Run) -> list[str]:
    ours, theirs = one.last(events.SourceDigests), other.last(events.SourceDigests)
    if not ours or not theirs:
        return []
    inputs = (
        verdict_inputs(run.header.batch, run.setup, run.header.machine) for run in (one, other)
    )
    return [*changed(ours.code, theirs.code), *changed(*inputs)]


def _gaps(shards: Sequence[Run]) -> Iterator[str]:
    first = shards[0]
    count = first.header.shard.count
    seen = Counter(run.header.shard.number for run in shards)
    if wrong := [number for number in range(1, count + 1) if seen[number] != 1]:
        for number in wrong:
            how = f"duplicated ({seen[number]} copies)" if seen[number] else "missing"
            yield f"shard {number}/{count} is {how}"
        return
    entries = [entry[:2] for run in shards for entry in run.header.entries]
    planned = first.header.plan.entries
    if not len(entries) == len(set(entries)) == planned:
        yield f"the shards hold {len(set(entries))} of the {planned} planned entries"
        return
    delegating = [
        run.shard_label for run in shards if run.manifest and run.manifest.delegated_to_first_shard
    ]
    if delegating and not (first.manifest and first.manifest.judged):
        yield f"shard {delegating[0]} left its cases to the first shard, which did not take them"
    owners = Counter(case for run in shards for case in run.cases)
    yield from [f"{case} is in {times} shards" for case, times in owners.items() if times > 1][:20]
