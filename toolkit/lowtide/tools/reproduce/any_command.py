"""Meter any command's whole tree under a cap."""

import os
import select
import shlex
from collections.abc import Callable, Sequence

from lowtide.core.config.errors import Exit
from lowtide.core.config.quantities import show_size
from lowtide.core.config.secrets import scrub
from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.process.process_tree import Tree, describe_death
from lowtide.core.process.watchdog import POLL_INTERVAL, Watchdog
from lowtide.core.protocol.messages import Ending
from lowtide.core.results.events import Problem
from lowtide.core.results.journal import Journal
from lowtide.core.run.command_runs import CommandRuns


def meter_command(
    command_runs: CommandRuns, command: Sequence[str], setup: Setup, say: Callable[[str], None]
) -> None:
    shown = scrub(shlex.join(command))
    batch = Batch(shown, (), "", os.getcwd())
    with command_runs.journal(command_runs.header(batch, setup, command=shown)) as journal:
        watchdog = Watchdog(journal.write, setup.reserve, count_self=False)
        log = command_runs.new_log()
        env, breach = {**os.environ, "PYTHONHASHSEED": str(setup.hash_seed)}, None
        tree = Tree.start(command, env, log.descriptor)
        try:
            while not (tree.poll() or breach or command_runs.interrupts.received):
                select.select([tree.to_reaper.socket], [], [], POLL_INTERVAL)
                breach = watchdog.check([tree], setup.memory)
                # In whole lines, so that none can pass for a workflow command.
                if lines := log.copy():
                    say(lines.removesuffix("\n"))
                if watchdog.total:
                    command_runs.out.commit()
        finally:
            ending = tree.kill()
        while lines := log.copy(is_last=True):
            say(lines.removesuffix("\n"))
        log.close()
        # The kernel's record covers a command that ended before the first poll.
        watchdog.note_peak(ending.largest_peak)
        if breach:
            journal.write(breach)
            _problem(journal, Exit.INCOMPLETE, f"stopped at {show_size(breach.bytes)}")
        elif not command_runs.interrupts.received:
            _summarise(journal, ending)
        command_runs.finish(journal, watchdog, ending.cpu_seconds)


def _summarise(journal: Journal, ending: Ending) -> None:
    if ending.error:
        _problem(journal, Exit.USAGE, ending.error)
    elif ending.code:
        status = Exit.FAILED if ending.code > 0 else Exit.INCOMPLETE
        _problem(journal, status, f"the command {describe_death(ending.code)}")


def _problem(journal: Journal, status: Exit, text: str) -> None:
    journal.write(Problem(status, text))
