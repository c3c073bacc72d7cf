"""Explain where the memory of an unaided run went."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from lowtide.core.config.quantities import MIB, counted, show_size
from lowtide.core.config.text import one_line
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Heading, Table, Text, Verbatim
from lowtide.core.report.rerun import exact_size, run_command
from lowtide.core.results import events
from lowtide.core.results.model import UNFINISHED, Case, Results, Run

_JUMPS = 5
_FEWEST_CASES_TO_PROJECT = 3


def answer(results: Results) -> Answer:
    blocks = [block for run in results.runs for block in Diagnosis(run).blocks()]
    return Answer(measurements=blocks, data_of_run=data_of_run)


def data_of_run(run: Run) -> dict[str, Any]:
    return {"diagnosis": Diagnosis(run).to_json()} if run.setup.is_unaided else {}


@dataclass(frozen=True)
class Diagnosis:
    run: Run

    @property
    def breaches(self) -> list[events.Breach]:
        return self.run.all(events.Breach)

    @property
    def reproduced(self) -> bool:
        return any(breach.limit == "cap" for breach in self.breaches)

    @property
    def finished(self) -> list[Case]:
        started = (self.run.cases[case] for cases in self.run.sequences.values() for case in cases)
        return [case for case in started if case.outcome not in UNFINISHED]

    @property
    def stopped_at(self) -> Case | None:
        return self.run.cases.get(self.breaches[0].case or "") if self.breaches else None

    def parts(self) -> dict[str, tuple[int, int]]:
        """Return the count and the bytes of each use of memory. The bytes add up to the peak."""
        run = self.run
        parts = {"loading": (1, run.manifest.loaded_bytes if run.manifest else run.peak_bytes)}
        for what in ("plain", "reform", "instant"):
            sizes = [build.bytes for build in run.all(events.Build) if build.what == what]
            parts[what] = (len(sizes), sum(sizes))
        kept = [case.growth_bytes - case.built_bytes for case in self.finished]
        parts["cases"] = (len(kept), sum(kept))
        parts["rest"] = (1, run.peak_bytes - sum(size for _, size in parts.values()))
        return parts

    def projection(self) -> dict[str, Any] | None:
        """Extend a straight line through the cases so far, if this machine ended the run."""
        cases, cap = self.finished, self.run.setup.memory
        if not self.breaches or self.reproduced or len(cases) < _FEWEST_CASES_TO_PROJECT:
            return None
        slope, _ = statistics.linear_regression(range(len(cases)), [c.peak_bytes for c in cases])
        reached, slope = self.run.peak_bytes, max(slope, 0.0)
        peak = int(reached + slope * (len(self.run.cases) - len(cases)))
        crosses = (
            len(cases) + int((cap - reached) / slope) if cap and slope and peak > cap else None
        )
        return {"bytes_per_case": int(slope), "peak_bytes": peak, "crosses_cap_at_case": crosses}

    def to_json(self) -> dict[str, Any]:
        breach, cap = next(iter(self.breaches), None), self.run.setup.memory or 0
        return {
            "reproduced": self.reproduced,
            "stopped_by": breach and breach.limit,
            "case": breach and breach.case,
            "cases_run": len(self.finished),
            "overshoot_bytes": self.run.peak_bytes - cap if self.reproduced else None,
            "parts": {
                name: {"count": n, "bytes": size} for name, (n, size) in self.parts().items()
            },
            "projection": self.projection(),
        }

    def blocks(self) -> Iterator[Block]:
        run = self.run
        yield Heading(f"Diagnosis of {run.batch}")
        yield from self._verdict()
        if run.header.command or not run.manifest:
            return
        yield self._split_table()
        jumps = sorted(self.finished, key=lambda case: -case.growth_bytes)[:_JUMPS]
        if rows := [_jump_row(case) for case in jumps if case.growth_bytes >= MIB]:
            yield Text("The largest single jumps:")
            yield Table(["Case", "Kept>", "Systems and instants>"], rows)
        if self.breaches and run.setup.memory:
            paths = [] if run.header.batch.named else run.header.batch.paths
            yield Text("This runs the same cases inside the cap. --verify tries it:")
            yield Verbatim(run_command(run, paths, ["--memory", exact_size(run.setup.memory)]))

    def _verdict(self) -> Iterator[Block]:
        run, cap = self.run, self.run.setup.memory or 0
        runner = run.runner
        if cap == runner.memory:
            yield Text(f"The cap of {show_size(cap)} models {runner.name}: {runner.models}.")
        available = run.header.machine.available_bytes
        if available < cap:
            yield Text(f"This machine had {show_size(available)} available: less than the cap.")
        peak, where = show_size(run.peak_bytes), self._where()
        if self.reproduced:
            over = show_size(run.peak_bytes - cap)
            yield Text(f"Reproduced: stopped at {peak}, {over} over the cap{where}.", "bad")
        elif self.breaches:
            reason = "because this machine was about to run out of memory"
            yield Text(f"Stopped at {peak}, below the cap, {reason}{where}.", "bad")
            yield Text(self._projection_text())
        elif run.peak_bytes > cap:
            yield Text(f"The peak of {peak} passed the cap too briefly to be stopped.", "bad")
        elif run.is_complete:
            yield Text(f"Not reproduced: the peak was {peak}, and the cap is {show_size(cap)}.")
        else:
            yield Text(f"Undecided: the run ended early at {peak}, and not for want of memory.")

    def _where(self) -> str:
        if self.run.header.command:
            return ""
        if not self.run.manifest:
            return ", while loading the country"
        case = self.stopped_at
        place = f", in {case.place}" + (f" ({case.name})" if case.name else "") if case else ""
        return f"{place}, after {len(self.finished):,} of {counted(len(self.run.cases), 'case')}"

    def _projection_text(self) -> str:
        found = self.projection()
        if found is None:
            return "Too few cases ran for a projection."
        crossing = found["crosses_cap_at_case"]
        fate = f"cross the cap near case {crossing:,}" if crossing else "stay under the cap"
        return (
            f"Projection, not a measurement: at {show_size(found['bytes_per_case'])} per case, "
            f"the batch would reach {show_size(found['peak_bytes'])} and {fate}."
        )

    def _split_table(self) -> Table:
        labels = {
            "loading": "Loading the country and the cases",
            "plain": "The reform-free system",
            "reform": "Reform systems",
            "instant": "Per-instant copies of the parameter tree",
            "cases": "Kept by finished cases",
            "rest": "In use at the peak, and not kept by a finished case",
        }
        rows = [
            [labels[name], f"{count:,}", show_size(size / count), show_size(size)]
            for name, (count, size) in self.parts().items()
            if count
        ]
        return Table(["Where the memory went", "Count>", "Each>", "Total>"], rows)


def _jump_row(case: Case) -> list[str]:
    return [one_line(case.label, 200), show_size(case.growth_bytes), show_size(case.built_bytes)]
