"""What lowtide itself costs, how fast it stops, and whether its meter can be believed."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
from runs import OUT, UNCAPPED, environment, figures, lowtide, read_run, with_lowtide

from lowtide.tools.compare.environments import parse_engine, prepare

TEMPLATE = [".", "-c", "policyengine_core.country_template"]
NOXFILE = "from lowtide.nox import register_sessions\nregister_sessions()\n"
TOX = """[env.yaml_suite]
skip_install = true
pass_env = ["PYTHONPATH"]
allowlist_externals = ["lowtide"]
interrupt_timeout = 7.0
terminate_timeout = 2.0
commands = [["lowtide", "run", { replace = "posargs", extend = true }]]
"""


def trivial_suite(count, in_a_file=50):
    suite = OUT / f"trivial-{count}"
    suite.mkdir(parents=True, exist_ok=True)
    (suite / "pytest.ini").write_text("")
    case = "- {period: 2017-01, input: {salary: 1}, output: {salary: 1}}\n"
    for number in range(count // in_a_file):
        (suite / f"{number:04}.yaml").write_text(case * in_a_file)
    return suite


def both_metered(python, name, cwd, engine, arguments):
    """Each whole command is metered from outside, so planning and reporting are counted too."""
    ours = [python, "-m", "lowtide", "run", *arguments, "--workers=1", f"--out={OUT / name}"]
    theirs = [python.with_name(engine), "test", *arguments]
    return [
        lowtide(python, f"{name}-{label}", "reproduce", [*UNCAPPED, *command], cwd)
        for label, command in (("lowtide", ours), ("engine", theirs))
    ]


def measure_overhead():
    """On cases that cost almost nothing themselves."""
    python, lines, all_pass = environment("3.49.22"), [], True
    for count in (5_000, 50_000):
        suite = trivial_suite(count)
        ours, theirs = both_metered(python, f"cost-{count}", suite, "policyengine-core", TEMPLATE)
        all_pass &= ours["exit_code"] == theirs["exit_code"] == 0
        added = (ours["wall_seconds"] - theirs["wall_seconds"]) / count * 1000
        lines.append(
            f"{count:,} trivial cases: lowtide: {figures(ours)}; engine: {figures(theirs)}; "
            f"{added:.2f} ms added to a case"
        )
    return lines, all_pass


def measure_named_files():
    """Naming each of 500 files, beside naming their folder. The better of three runs of each."""
    python, suite = environment("3.49.22"), trivial_suite(2_000, 4)
    ways = {"folder": ["."], "files": sorted(file.name for file in suite.glob("*.yaml"))}
    runs = {way: [] for way in ways}
    for way, paths in [*ways.items()] * 3:
        ours = [python, "-m", "lowtide", "run", *paths, *TEMPLATE[1:], f"--out={OUT / way}"]
        runs[way].append(lowtide(python, "named", "reproduce", [*UNCAPPED, *ours], suite))
    folder, files = (min(made, key=lambda run: run["wall_seconds"]) for made in runs.values())
    ratios = ", ".join(f"{files[n] / folder[n]:.2f}" for n in ("peak_bytes", "wall_seconds"))
    line = f"500 files: {figures(files)}; their folder: {figures(folder)}; ratios {ratios}"
    return [line], folder["exit_code"] == files["exit_code"] == 0


def measure_a_small_run(checkout):
    python = prepare(parse_engine("44.7.1", "openfisca_core"), [str(checkout)])
    arguments = ["tests/fiches_de_paie", "-c", "openfisca_france"]
    ours, theirs = both_metered(python, "france", checkout, "openfisca", arguments)
    ratio = ours["peak_bytes"] / theirs["peak_bytes"]
    line = f"france: lowtide: {figures(ours)}; engine: {figures(theirs)}; peak ratio {ratio:.2f}"
    return [line], ours["exit_code"] == theirs["exit_code"]


def measure_interrupt():
    """Stop a large run near its end. Then resume it under nox and under tox, and stop those."""
    python, suite, out = environment("3.49.22"), trivial_suite(50_000), OUT / "interrupt"
    shim = OUT / "bin/lowtide"
    shim.parent.mkdir(exist_ok=True)
    shim.write_text(f'#!/bin/sh\nexec "{python}" -P -m lowtide "$@"\n')
    shim.chmod(0o755)
    (suite / "noxfile.py").write_text(NOXFILE)
    (suite / "tox.toml").write_text(TOX)
    env = with_lowtide() | {"PATH": f"{shim.parent}{os.pathsep}{os.environ['PATH']}"}
    module, resume = [sys.executable, "-m"], ["--", "--resume"]
    ways = {
        "alone": [shim, "run"],
        "under nox": [*module, "nox", "--no-venv", "--no-install", "-s", "yaml_suite", *resume],
        "under tox": [*module, "tox", "run", f"--workdir={OUT}/tox", "-e", "yaml_suite", *resume],
    }
    for journal in out.glob("journals/*"):
        journal.unlink()
    lines, all_stop = [], True
    for turn, (way, command) in enumerate(ways.items()):
        words = [*command, *TEMPLATE, "--workers=1", f"--out={out}"]
        process = subprocess.Popen(words, cwd=suite, env=env)
        while process.poll() is None and cases_ended(out) < 45_000 + 1_500 * turn:
            time.sleep(0.5)
        sent = time.time()
        process.send_signal(signal.SIGINT)
        all_stop &= process.wait() != 0
        written, ended = (out / "summary.md").stat().st_mtime - sent, time.time() - sent
        all_stop &= written > 0
        lines.append(f"interrupt, {way}: summary after {written:.1f} s, exit after {ended:.1f} s")
    return lines, all_stop


def cases_ended(out):
    return sum(file.read_bytes().count(b'"event": "end"') for file in out.glob("journals/*"))


def measure_meter(python, home, cases):
    """Beside five spinning processes for each core, against a meter that shares no code with it."""
    spin = [sys.executable, "-c", "while True: pass"]
    load = [subprocess.Popen(spin) for _ in range(5 * len(os.sched_getaffinity(0)))]
    try:
        words = [python, "-P", "-m", "lowtide", "run", *cases, f"--out={OUT}/meter"]
        root, outside = psutil.Popen(words, cwd=home, env=with_lowtide()), 0
        while root.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                outside = max(outside, sum(map(pss, [root, *root.children(recursive=True)])))
            time.sleep(0.02)
    finally:
        for spinner in load:
            spinner.kill()
    ours = read_run("meter")["peak_bytes"]
    line = f"meter: lowtide says {ours >> 20:,} MiB, and the outside meter {outside >> 20:,} MiB"
    return [line], abs(ours / outside - 1) <= 0.05


def pss(process):
    figures = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
    return int(figures.split("\nPss:")[1].split()[0]) * 1024
