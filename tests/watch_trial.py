"""Change a country at random under `lowtide watch`, and compare the watch with a cold run.

python -m watch_trial STEPS [--first SEED] [--no-events] [--no-fork] [--subprocess]

Each thing that a step can change has a case that passes in only one of its two states. So a watch
that has missed a change shows another count than a cold run does.
"""

import argparse
import contextlib
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import yaml

from marsh_files import PAY, marsh, marsh_case, replace_in
from shire_files import SYSTEM, value, variable
from support import wait_until

USED_THE_WATCH = "used the country that `lowtide watch` keeps loaded."
IDLE = "Waiting for a save."
HEADING = "from marsh.api import *\n"
NO_EVENTS = """import watchdog.observers.api
def refuse(*arguments, **named): raise OSError(28, 'inotify watch limit reached')
watchdog.observers.api.BaseObserver.schedule = refuse
"""
_STEPS_OF_A_SEED = 40


def formula(name, number, heading="", before=""):
    return HEADING + heading + variable(name, f"{before}return {PAY} * 0 + {number}")


def cases(*names, expected=0):
    return yaml.safe_dump([marsh_case(name, {"pay": 1}, **{name: expected}) for name in names])


def settings(number):
    reforms = '["marsh.reform.Raised"]' if number else "[]"
    return f'[tool.lowtide]\ncountry = "marsh"\nreforms = {reforms}\n'


def with_moved_lines(number):
    before = "amount = 1\n" * (number % 3) + "raise ValueError('no such rule')\n" * bool(number)
    return formula("moved", 0, "# A comment.\n" * (number % 5), before)


def variable_file(name):
    return f"marsh/variables/{name}.py"


# For each kind of change: the file, and its text for a number. With 0 the suite passes, and a text
# of None means that the file is not there.
KINDS = {
    "a case": ("t/b.yaml", lambda n: cases("probe", "outer", expected=n)),
    "a new case file": ("t/new/c.yaml", lambda n: cases("probe", expected=n) if n else None),
    "a case in a linked folder": ("../linked/d.yaml", lambda n: cases("probe", expected=n)),
    "a Python test": ("t/test_it.py", lambda n: f"def test_it(): assert {n} == 0\n"),
    "a conftest": ("t/conftest.py", lambda n: f"import numpy\nnumpy.offset = {n}\n" if n else None),
    "a formula": (variable_file("probe"), lambda n: formula("probe", f"(lambda: {n})()")),
    "a formula under two dots": ("marsh/more/dots.py", lambda n: formula("dots", n)),
    "a linked formula": ("../linked.py", lambda n: formula("linked", n)),
    "lines that move": (variable_file("moved"), with_moved_lines),
    "a syntax error": (variable_file("typo"), lambda n: formula("typo", "0 +" if n else 0)),
    "a new variable": (variable_file("added"), lambda n: None if n else formula("added", 0)),
    "an attribute": (
        variable_file("prize"),
        lambda n: HEADING + variable("prize", default_value=n),
    ),
    "a function that loading runs": (
        variable_file("scaled"),
        lambda n: formula("scaled", "FACTOR", f"def factor(): return {n}\nFACTOR = factor()\n"),
    ),
    "a shared value": (
        variable_file("edits"),
        lambda n: formula(
            "edits",
            0,
            before=f"{SYSTEM}.parameters.tax.old_rate.values_list[0].value += 1\n" * bool(n),
        ),
    ),
    "a helper": ("marsh/helper.py", lambda n: f"def helped():\n    return {n}\n"),
    "a module that is imported late": ("marsh/late/numbers.py", "NUMBER = {}\n".format),
    "a module outside the project": ("../packages/outer_package.py", "NUMBER = {}\n".format),
    "a late module outside the project": ("../packages/late_package.py", "NUMBER = {}\n".format),
    "an optional module": ("../packages/optional.py", lambda n: f"NUMBER = {n}\n" if n else None),
    "a parameter": ("marsh/parameters/tax/rate.yaml", lambda n: yaml.safe_dump(value(n))),
    "a broken parameter": (
        "marsh/parameters/tax/old_rate.yaml",
        lambda n: "values: [" if n else yaml.safe_dump(value(0.5)),
    ),
    "data that is read unseen": ("marsh/table.txt", str),
    "data that a case reads": ("data/late.csv", lambda n: str(n) if n else None),
    "data outside the project": ("../outside.csv", str),
    "a file that loading asks for": ("data/local.yaml", lambda n: "{}" if n else None),
    "a file that glob looks for": ("data/flag", lambda n: "" if n else None),
    "data that a subprocess may read": ("data/piped.csv", str),
    "a setting": ("pyproject.toml", settings),
}
HERE = "__import__('pathlib').Path(__import__('marsh').__path__[0]).parent"
# The formulas that never change, each with its heading and its number.
READERS = {
    "helped": ("from marsh.helper import helped as help_it\n", "help_it()"),
    "late": ("", "__import__('marsh.late.numbers').late.numbers.NUMBER"),
    "outer": ("from outer_package import NUMBER\n", "NUMBER + __import__('late_package').NUMBER"),
    "optional": ("try: from optional import NUMBER\nexcept ImportError: NUMBER = 0\n", "NUMBER"),
    "unseen": (
        "import ctypes, os\nTABLE = ctypes.CDLL(None).open(b'marsh/table.txt', 0)\n"
        "FOUND = int(os.read(TABLE, 9))\nos.close(TABLE)\n",
        "FOUND",
    ),
    "offset": ("", "getattr(np, 'offset', 0)"),
    "read": (f"FILE = {HERE} / 'data/late.csv'\n", "(FILE.exists() and int(FILE.read_text()))"),
    "outside": ("", f"int(({HERE} / '../outside.csv').read_text())"),
    "local": (f"IS_THERE = ({HERE} / 'data/local.yaml').exists()\n", "IS_THERE"),
    "globbed": (f"import glob\nFOUND = glob.glob(str({HERE} / 'data/flag'))\n", "len(FOUND)"),
    "piped": (
        f"import os, subprocess\nFILE = {HERE} / 'data/piped.csv'\n",
        "int(subprocess.check_output(['cat', FILE]) if os.getenv('PIPES') else FILE.read_text())",
    ),
    "aired": ("import os\nAIR = int(os.getenv('MARSH_AIR', 0))\n", "AIR + int(os.getenv('X', 0))"),
    "reformed": ("", "0"),
}
OUTPUTS = [*READERS, "probe", "dots", "linked", "moved", "typo", "added", "prize", "scaled", "tax"]


class Country:
    def __init__(self, root):
        self.project = project = marsh(root / "project")
        self.number = 0
        project.env["PYTHONPATH"] += f":{root / 'packages'}"
        project.write(".gitignore", "watch.log\nwarm\ncold\ndata\n")
        project.write("marsh/late/__init__.py", "")
        raised = formula("reformed", 1) + "class Raised(Reform):\n    def apply(self):\n"
        project.write("marsh/reform.py", f"{raised}        self.update_variable(reformed)\n")
        more = "self.add_variables_from_directory(__path__[0] + '/variables/../more')"
        replace_in(project, "marsh/__init__.py", "self.load_p", f"{more}\n        self.load_p")
        for name, (heading, number) in READERS.items():
            project.write(variable_file(name), formula(name, number, heading))
        for kind in KINDS:
            self.write(kind, 0)
        project.write("t/a.yaml", cases(*OUTPUTS))
        project.write("t/z.yaml", cases("edits"))
        (project.root / "t/linked").symlink_to(root / "linked")
        (project.root / variable_file("linked")).symlink_to(root / "linked.py")
        project.commit()
        project.shell("git branch other").exited(0)

    def write(self, kind, number):
        name, text_for = KINDS[kind]
        if (text := text_for(number)) is None:
            (self.project.root / name).unlink(missing_ok=True)
        else:
            self.project.write(name, text)

    def is_broken(self, kind):
        name, text_for = KINDS[kind]
        file = self.project.root / name
        return (file.read_text() if file.exists() else None) != text_for(0)

    def flip(self, kind):
        self.number += 1
        self.write(kind, 0 if self.is_broken(kind) else self.number)

    def any_kind(self, draw):
        """Choose mostly what is broken, so that the suite often passes."""
        broken = list(filter(self.is_broken, KINDS))
        return draw.choice(
            broken if broken and draw.random() < 0.3 * len(broken) + 0.2 else [*KINDS]
        )


def save(country, draw):
    country.flip(kind := country.any_kind(draw))
    return kind


def save_during_a_load_or_a_run(country, draw):
    kinds = [save(country, draw)]
    for _ in range(draw.randint(1, 2)):
        time.sleep(draw.uniform(0.1, 1.2))
        kinds.append(save(country, draw))
    return ", then ".join(kinds)


def change_and_put_back_during_a_load(country, draw):
    country.flip("a parameter")
    kind = draw.choice(["an attribute", "a formula", "a module outside the project"])
    for _ in range(2):
        time.sleep(draw.uniform(0.1, 0.6))
        country.flip(kind)
    return kind


def save_with_only_an_attribute_event(country, draw):
    """Write through another name of the file, as the host of a virtual machine seems to."""
    name, text_for = KINDS[kind := draw.choice(["a case", "a formula", "a parameter"])]
    country.number += 1
    text = text_for(0 if country.is_broken(kind) else country.number)
    os.link(file := country.project.root / name, twin := country.project.root.parent / "twin")
    twin.write_text(text)
    twin.unlink()
    os.utime(file)
    return kind


def rename_a_file(country, draw):
    folder = country.project.root / draw.choice(["t", "marsh/variables/tax"])
    (file,) = [*folder.glob("z*.yaml"), *folder.glob("tax*.py")]
    file.rename(
        file.with_stem(file.stem.removesuffix("2") if "2" in file.stem else file.stem + "2")
    )
    return file.name


def make_the_tests_folder_again(country, draw):
    folder, copy = country.project.root / "t", country.project.root.parent / "copy"
    shutil.copytree(folder, copy, symlinks=True)
    shutil.rmtree(folder)
    shutil.copytree(copy, folder, symlinks=True)
    shutil.rmtree(copy)
    time.sleep(0.5)
    country.flip("a case")


def switch_branches(country, draw):
    country.project.commit()
    is_on_main = "main" in country.project.shell("git branch --show-current").text
    country.project.shell(f"git checkout -q {'other' if is_on_main else 'main'}").exited(0)


def change_a_shared_value_and_save_another_file(country, draw):
    country.flip("a shared value")
    time.sleep(draw.uniform(0, 2.5))
    country.project.write("t/y.yaml", cases("probe") + f"# {draw.random()}\n")


STEPS = [
    *[save] * 12,
    *[save_during_a_load_or_a_run] * 2,
    *(change_and_put_back_during_a_load, save_with_only_an_attribute_event, rename_a_file),
    *(make_the_tests_folder_again, switch_branches, change_a_shared_value_and_save_another_file),
]


class Watching:
    """A watch in the background, with no terminal."""

    def __init__(self, project, arguments="", **env):
        self.log = project.root / "watch.log"
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                ["lowtide", "watch", *arguments.split()],
                cwd=project.root,
                env=project.env | env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )
        self._position = 0

    def until(self, words):
        """Return what it has printed since the last call, up to the line with these words."""

        def found():
            text = self.log.read_text()[self._position :]
            assert self.process.poll() is None, text
            return words in text and text[: text.index("\n", text.index(words)) + 1]

        try:
            text = wait_until(found, 30)
        except AssertionError:
            raise AssertionError(f"no {words!r} in:\n{self.log.read_text()}") from None
        self._position += len(text)
        return text

    @property
    def status(self):
        """Return its last line, if that says that it has nothing left to do."""
        text = self.log.read_text()
        assert self.process.poll() is None, text
        lines = [line for line in text.splitlines() if not line.startswith(("Load", "Going on"))]
        return lines[-1].removesuffix(f". {IDLE}") if lines and lines[-1].endswith(IDLE) else None

    @property
    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def was_warm(result):
    return any(note["text"] == USED_THE_WATCH for note in result.events("note"))


def told_by(result):
    """Return a run's status, and each case's outcome, values and place of failure."""
    if result.code == 2:
        return result.code, result.text.partition("(details")[0].rpartition("error:")[2]
    ends = result.events("end")
    return result.code, sorted((x["case"], x["outcome"], repr(x.get("cause"))) for x in ends)


def status_of(result):
    """Return what a watch must say if it agrees with this run."""
    if result.code == 2:
        return "Not run: the country does not load"
    failing = sum(outcome not in ("passed", "skipped") for outcome in result.outcomes)
    verdict = "Failed" if result.code else "Passed"
    return f"{verdict}: {failing:,} failing, {len(result.outcomes) - failing:,} fine"


def first_difference(country, steps, arguments="", *, has_events=True, patience=30):
    """Take the steps. Return the first after which the watch or its country is wrong, if any."""
    project, draw = country.project, random.Random(repr([step.__name__ for step in steps]))
    if not has_events:
        project.write("../packages/sitecustomize.py", NO_EVENTS)
    with Watching(project, f"t {arguments}") as watch:
        assert ("without file events" in watch.until(IDLE)) != has_events
        for step in steps:
            name = f"{step.__name__}: {step(country, draw)}"
            # An exact run never speaks to the watch, and so cannot make it look at the files.
            cold = project.call(f"run t {arguments} --exact --out cold")
            with contextlib.suppress(AssertionError):
                wait_until(lambda cold=cold: watch.status == status_of(cold), patience)
            is_right = watch.status == status_of(cold)
            warm = project.lowtide(f"run t {arguments} --out warm")
            if not is_right or told_by(warm) != told_by(cold):
                print(status_of(cold), told_by(warm), told_by(cold), sep="\n")
                print(watch.log.read_text()[-3000:])
                return name
            if warm.code != 2:
                forks = warm.events("manifest")[0].get("forks", False)
                assert (was_warm(warm), forks) == (True, not arguments), warm.text
    return None


def saving(kind):
    def save(country, draw):
        country.flip(kind)
        return kind

    return save


def random_steps(seed, count):
    return random.Random(seed).choices(STEPS, k=count)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("steps", type=int)
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--no-events", action="store_true")
    parser.add_argument("--no-fork", action="store_const", const="--no-fork", default="")
    # It is an option because the watch then compares every file, which would hide other faults.
    parser.add_argument("--subprocess", action="store_const", const="1", default="")
    given, wrong = parser.parse_args(), 0
    for seed in range(given.first, given.first + given.steps // _STEPS_OF_A_SEED):
        with tempfile.TemporaryDirectory() as folder:
            drawn, made = random_steps(seed, _STEPS_OF_A_SEED), Country(Path(folder).resolve())
            made.project.env["PIPES"] = given.subprocess
            found = first_difference(made, drawn, given.no_fork, has_events=not given.no_events)
        print(f"seed {seed}: {found or 'no difference'}", flush=True)
        wrong += bool(found)
    sys.exit(bool(wrong))
