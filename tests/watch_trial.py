"""Edit a country at random under `lowtide watch`, and compare each warm run with a cold one.

python -m watch_trial EDITS [SEED]
"""

import contextlib
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from marsh_files import PAY, marsh, marsh_case, replace_in
from shire_files import value, variable
from support import wait_until

USED_THE_WATCH = "used the country that `lowtide watch` keeps loaded."
HEADING = "from marsh.api import *\n"
OUTPUTS = ("tax", "probe", "rebate", "scaled", "late", "added", "found", "outer", "aired", "broken")


def write_variable(project, name, body, heading="", **attributes):
    text = HEADING + heading + variable(name, body, **attributes)
    project.write(f"marsh/variables/{name}.py", text)


def edit_a_case(project, number):
    # Each expects what it does not get, so that its failure shows the value.
    cases = [marsh_case(name, {"pay": 1000 + number}, **{name: -1}) for name in OUTPUTS]
    project.write("t/a.yaml", [marsh_case("fine", {"pay": 1}, pay=1), *cases])


def edit_a_formula(project, number):
    write_variable(project, "probe", f"return (lambda: {PAY} + {number})()")


def edit_a_helper(project, number):
    project.write("marsh/helper.py", f"def helped(amount):\n    return amount + {number}\n")


def move_lines(project, number):
    body = "amount = 1\n" * (number % 3) + "raise ValueError('no such rule')"
    write_variable(project, "broken", body, "# A comment.\n" * (number % 5))


def edit_a_function_that_loading_runs(project, number):
    heading = f"def factor():\n    return {number}\nFACTOR = factor()\n"
    write_variable(project, "scaled", f"return {PAY} * FACTOR", heading)


def edit_a_module_that_is_imported_late(project, number):
    project.write("marsh/late/numbers.py", f"NUMBER = {number}\n")


def edit_a_parameter(project, number):
    project.write("marsh/parameters/tax/rate.yaml", value(number / 1000))


def edit_an_attribute(project, number):
    write_variable(project, "prize", "", default_value=number)


def add_or_remove_a_variable(project, number):
    if (file := project.root / "marsh/variables/added.py").exists():
        file.unlink()
    else:
        write_variable(project, "added", f"return {PAY} + {number}")


def edit_data_that_is_read_unseen(project, number):
    project.write("marsh/table.txt", str(number))


def edit_a_package(project, number):
    project.write("../packages/outer_package.py", f"NUMBER = {number}\n")


def edit_a_setting(project, number):
    reforms = '["marsh.reform.Doubled"]' if number % 2 else "[]"
    project.write("pyproject.toml", f'[tool.lowtide]\ncountry = "marsh"\nreforms = {reforms}\n')


def edit_a_conftest(project, number):
    text = f"import marsh.api\nmarsh.api.np.marsh_offset = {number}\n"
    project.write("t/conftest.py", text if number % 2 else "")


def use_randomness_or_stop(project, number):
    """Edit a body in a way that PolicyEngine refuses as it loads."""
    is_random = "random" in (project.root / "marsh/variables/probe.py").read_text()
    more = "" if is_random else " + np.random.rand() * 0"
    write_variable(project, "probe", f"return (lambda: {PAY} + {number})(){more}")


def change_the_environment(project, number):
    """Change it for the next pair of runs only, since the watch keeps its own."""
    return {"MARSH_AIR": str(number)}


EDITS = [
    *(edit_a_case, edit_a_formula, edit_a_helper, move_lines, edit_a_function_that_loading_runs),
    *(edit_a_module_that_is_imported_late, edit_a_parameter, edit_an_attribute, edit_a_package),
    *(edit_data_that_is_read_unseen, edit_a_setting, edit_a_conftest),
    *(add_or_remove_a_variable, change_the_environment, use_randomness_or_stop),
]


def make_country(root):
    project = marsh(root / "project")
    project.env["PYTHONPATH"] += f":{root / 'packages'}"
    project.write("marsh/late/__init__.py", "")
    reform = (
        "class Doubled(Reform):\n    def apply(self):\n        self.neutralize_variable('tax')\n"
    )
    project.write("marsh/reform.py", HEADING + reform)
    # A child process reads the table, as unseen as a library in C would.
    reading = "int(os.popen('cat marsh/table.txt').read())"
    for name, heading, number in [
        ("rebate", "from marsh.helper import helped\n", "helped(person('prize', period))"),
        ("late", "", "__import__('marsh.late.numbers').late.numbers.NUMBER"),
        ("found", f"import os\nFOUND = {reading}\n", "FOUND + getattr(np, 'marsh_offset', 0)"),
        ("outer", "from outer_package import NUMBER\n", "NUMBER"),
        ("aired", "import os\nAIR = int(os.getenv('MARSH_AIR', 0))\n", "AIR"),
    ]:
        write_variable(project, name, f"return {PAY} * 0 + {number}", heading)
    (project.root / "marsh/variables/aid/rebate.py").unlink()
    replace_in(project, "marsh/api.py", "FLOOR = 3\n", "")
    for edit in EDITS[:-3]:
        edit(project, 2)
    return project


class Watching:
    """A watch in the background, with no terminal."""

    def __init__(self, project, arguments=""):
        self.log = project.root / "watch.log"
        with self.log.open("w") as output:
            self.process = subprocess.Popen(
                ["lowtide", "watch", *arguments.split()],
                cwd=project.root,
                env=project.env,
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


def first_difference(project, edits, run, arguments=""):
    """Return the first edit after which a warm run differs, and how many runs were warm."""
    warm_runs = 0
    with Watching(project, arguments) as watch:
        watch.until("Loaded the country")
        for number, edit in enumerate(edits, 3):
            env = edit(project, number) or {}
            warm = run(f"run t {arguments} --out warm", **env)
            cold = run(f"run t {arguments} --out cold", MARSH_IS_COLD="1", **env)
            assert cold.code == 2 or not was_warm(cold)
            warm_runs += warm.code != 2 and was_warm(warm)
            if told_by(warm) != told_by(cold):
                print(told_by(warm), told_by(cold), watch.log.read_text(), sep="\n")
                return edit.__name__, warm_runs
    return None, warm_runs


def random_edits(seed, count):
    """Return edits in which every kind comes up, in a random order."""
    chance, edits = random.Random(seed), []
    while len(edits) < count:
        for edit in chance.sample(EDITS, len(EDITS)):
            # While a formula is refused, no other edit could show.
            edits += [edit, edit] if edit is use_randomness_or_stop else [edit]
    return edits[:count]


if __name__ == "__main__":
    count, seed = map(int, [*sys.argv[1:], "1"][:2])
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        country = make_country(Path(folder).resolve())
        differing, warm = first_difference(country, random_edits(seed, count), country.call)
    print(f"{count} edits, {warm} warm runs, first difference: {differing}")
    sys.exit(bool(differing))
