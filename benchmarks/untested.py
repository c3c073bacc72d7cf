"""Check `lowtide untested` in a real checkout, by making random formulas raise.

Run it in the country's environment. It edits the checkout, and puts each file back.
"""

import argparse
import ast
import contextlib
import itertools
import random
import sys
from collections import Counter
from pathlib import Path

from runs import OUT, lowtide

from lowtide.checks.untested.command import find_untested
from lowtide.selection import dependencies
from lowtide.selection.record import Record

MARK = "planted_by_the_benchmark"


def with_code_of_their_own(formulas):
    """Leave out a function that several variables share, since all of them would raise."""
    owners = Counter(each.function for each in formulas)
    return [
        each
        for each in formulas
        if not each.function or (owners[each.function] == 1 and "<lambda>" not in each.function)
    ]


def raising(source, formula):
    lines = source.splitlines(keepends=True)
    if not formula.function:
        # It has `adds` or `subtracts`, and the engine raises for a name that it does not know.
        return f"{source}\n{formula.variable}.adds = [{MARK!r}]\n"
    functions = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.FunctionDef))
    function = min((f for f in functions if f.lineno >= formula.line), key=lambda f: f.lineno)
    first = function.body[0]
    indent = " " * first.col_offset
    lines[first.lineno - 1] = f"{indent}raise RuntimeError({MARK!r})\n{lines[first.lineno - 1]}"
    return "".join(lines)


@contextlib.contextmanager
def planted(home, formulas):
    before = {home / each.file: (home / each.file).read_bytes() for each in formulas}
    try:
        # From the end of each file, so that the others stay at the lines that the record has.
        for each in sorted(formulas, key=lambda each: -each.line):
            (home / each.file).write_text(raising((home / each.file).read_text(), each))
        yield
    finally:
        for file, content in before.items():
            file.write_bytes(content)


def case_that_ran(record, formula):
    """Return the quickest case that passed."""
    head = record.head
    names = (dependencies.GAVE_A_VALUE + formula.key, formula.function)
    column = next(head.columns.index(name) for name in names if name in head.columns)
    rows = itertools.islice(record.rows(), len(head.links), None)
    cases = [case for case, flags in zip(head.cases, rows, strict=True) if flags[column]]
    return min(cases, key=lambda case: (not case.passed, case.seconds)).id


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--count", type=int, default=20)
    options, words = parser.parse_known_args()
    home, dice = options.checkout.resolve(), random.Random(1)
    flags = [word for word in words if word.startswith("-")]

    def run(name, *arguments):
        made = lowtide(sys.executable, f"untested/{name}", "run", arguments, home)
        return {case["id"]: case for case in made["cases"]}

    before = run("before", *words, "--record")
    (file,) = OUT.glob("untested/before/records/*")
    record = Record.from_bytes(file.read_bytes())
    rules = {(x.name, x.since): x.rule for x in find_untested([record], bool).findings}
    formulas = with_code_of_their_own(record.head.definitions.formulas)
    never_run, tested = (
        dice.sample(
            [x for x in formulas if rules.get((x.variable, x.start)) == rule], options.count
        )
        for rule in ("never-run", None)
    )
    with planted(home, never_run):
        after = run("never-run", *words)
    broken = [name for name in before if before[name]["outcome"] != after[name]["outcome"]]
    harmless = []
    for formula in tested:
        with planted(home, [formula]):
            cases = run("tested", case_that_ran(record, formula), *flags).values()
        harmless += [formula.variable] * all(MARK not in x.get("message", "") for x in cases)
    print(f"{len(never_run)} never-run formulas broke {len(broken)} of {len(before):,}: {broken}")
    print(f"{len(tested) - len(harmless)} of {len(tested)} tested ones broke a case: {harmless}")
    sys.exit(1 if broken or harmless else 0)


if __name__ == "__main__":
    main()
