import argparse
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from differential.selecting import try_edits
from differential.trial import try_stateful_suite, try_suite

EDITS_FOR_A_COUNTRY = 20


def selection(root, seed):
    trials = list(try_edits(root, seed, EDITS_FOR_A_COUNTRY))
    telling = [each for each in trials if each.changed and each.selected is not None]
    summary = (
        f"{len(trials)} edits, {sum(each.selected is None for each in trials)} selected "
        f"everything, {len(telling)} others changed {sum(len(t.changed) for t in telling)} cases "
        f"and selected {sum(len(t.selected) for t in telling)}"
    )
    return summary, [f"{each.what} missed {sorted(each.missed)}" for each in trials if each.missed]


def one(seed):
    root = Path(tempfile.mkdtemp(prefix=f"differential-{seed}-")).resolve()
    summary, found = arguments.kind(root, seed)
    lines = [f"{seed}: {summary}", *(f"    DIFFERS in {root}: {each}" for each in found)]
    print("\n".join(lines), flush=True)
    if not found:
        shutil.rmtree(root)
    return bool(found)


parser = argparse.ArgumentParser(description="Compare lowtide with the engine on random suites.")
parser.add_argument("count", type=int, nargs="?", default=160)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--jobs", type=int, default=os.cpu_count())
text = f"make {EDITS_FOR_A_COUNTRY} edits to each of some random countries, and audit selection"
parser.add_argument("--selecting", dest="kind", action="store_const", const=selection, help=text)
text = "draw formulas with memos, flags, lazy tables and edits in place"
parser.add_argument(
    "--state", dest="kind", action="store_const", const=try_stateful_suite, help=text
)
parser.set_defaults(kind=try_suite)
arguments = parser.parse_args()
with ThreadPoolExecutor(arguments.jobs) as pool:
    differing = sum(pool.map(one, range(arguments.first, arguments.first + arguments.count)))
print(f"{differing} of {arguments.count} suites differ")
sys.exit(bool(differing))
