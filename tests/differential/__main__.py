import argparse
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from differential.trial import try_suite


def one(seed):
    root = Path(tempfile.mkdtemp(prefix=f"differential-{seed}-")).resolve()
    summary, found = try_suite(root, seed)
    print(
        f"{seed}: {summary}",
        *(f"    DIFFERS in {root}: {each}" for each in found),
        sep="\n",
        flush=True,
    )
    if not found:
        shutil.rmtree(root)
    return bool(found)


parser = argparse.ArgumentParser(description="Compare lowtide with the engine on random suites.")
parser.add_argument("count", type=int, nargs="?", default=160)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--jobs", type=int, default=os.cpu_count())
arguments = parser.parse_args()
with ThreadPoolExecutor(arguments.jobs) as pool:
    differing = sum(pool.map(one, range(arguments.first, arguments.first + arguments.count)))
print(f"{differing} of {arguments.count} suites differ")
sys.exit(bool(differing))
