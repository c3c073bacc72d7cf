"""The options of `lowtide sweep`, its runs and its answer."""

from lowtide.core.command import options
from lowtide.core.command.batches import make_specs
from lowtide.core.command.execution import execute_specs
from lowtide.core.command.limits import read_gate
from lowtide.core.command.parser import Group, Parser
from lowtide.core.command.request import Command, Request
from lowtide.core.config.errors import Exit
from lowtide.core.plan.findings import Finding
from lowtide.core.report.answer import Answer
from lowtide.core.report.document import Block, Heading, Table, Text
from lowtide.core.results.model import Results
from lowtide.tools.sweep.cache_sizes import disagreements, recommendations


def _add_arguments(parser: Parser) -> None:
    options.add_cases(parser)
    options.add_limits(
        parser, "stop a run that grows past this (default: only to save this machine)"
    )
    options.add_cache_sizes(parser)
    parser.group = Group.DEBUGGING
    parser.switch("--pdb", "open the debugger on a failure")
    options.add_shards(parser)
    options.add_gate(parser)


def _main(request: Request) -> Exit:
    out = request.open_out_folder()
    setup = request.measuring().changed(pdb="pdb" in request.given)
    setups = [setup.changed(reform_cache_size=size) for size in request.cache_sizes()]
    specs = make_specs(request, *setups)
    return execute_specs(request, out, specs, read_gate(request, specs))


def _answer(results: Results) -> Answer:
    differing, advice = disagreements(results.runs), recommendations(results.runs)
    blocks: list[Block] = []
    rows = [
        [x.batch, x.case.label, ", ".join(f"{how} at {size}" for size, how in x.outcomes.items())]
        for x in differing
    ]
    if differing:
        blocks.append(Heading("OUTCOMES DIFFER BETWEEN CACHE SIZES"))
        blocks.append(Text("A case or a reform changes a system that later cases use.", "bad"))
        blocks.append(Table(["Batch", "Case", "Outcomes"], rows))
    sizes = []
    for each in advice:
        size = "none" if each.size is None else each.size
        sizes.append(Text(f"Recommended cache size for {each.batch}: {size}. Why: {each.reason}."))
    failing = [
        Finding("depends on the cache size", x.case.path, x.case.line, f"{x.case.name}: {row[2]}")
        for x, row in zip(differing, rows, strict=True)
    ]
    data = {
        "recommendations": [
            {"batch": x.batch, "reform_cache_size": x.size, "reason": x.reason} for x in advice
        ],
        "disagreements": [
            {"batch": x.batch, "case": x.case.id, "outcomes": x.outcomes} for x in differing
        ],
    }
    return Answer(blocks, measurements=sizes, failing=failing, data=data)


COMMAND = Command(
    "tests --reform-cache-size 0,2,unbounded", _add_arguments, _main, _answer, gives_a_verdict=True
)
