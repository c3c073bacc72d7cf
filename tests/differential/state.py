"""Draw a country whose formulas keep state between cases, and a suite that uses it.

Each case is built to pass or to fail when it runs alone, and some alter what other cases share.
"""

import random
from dataclasses import dataclass, field

from marsh_files import marsh_case
from shire_files import variable

RATES = {None: 0.1, "tideland.reforms.rate_20": 0.2, "tideland.reforms.rate_30": 0.3}
ZERO = "person('pay', period) * 0"

# Each defines NAME(make), which keeps what `make()` gives.
MEMOS = [
    "NAME_d = {}\ndef NAME(make):\n    if 'k' not in NAME_d: NAME_d['k'] = make()\n"
    "    return NAME_d['k']",
    "NAME_d = {'other': 1}\ndef NAME(make): return NAME_d.setdefault('k', make())",
    "NAME_g = None\ndef NAME(make):\n    global NAME_g\n"
    "    if NAME_g is None: NAME_g = make()\n    return NAME_g",
    "NAME_on, NAME_g = False, None\ndef NAME(make):\n    global NAME_on, NAME_g\n"
    "    if not NAME_on: NAME_g = make()\n    NAME_on = True\n    return NAME_g",
    "def NAME(make, seen=[]):\n    if not seen: seen.append(make())\n    return seen[0]",
    "def NAME(make):\n    if not hasattr(NAME, 'kept'): NAME.kept = make()\n    return NAME.kept",
    "def NAME_new():\n    kept = None\n    def get(make):\n        nonlocal kept\n"
    "        kept = make() if kept is None else kept\n        return kept\n    return get\n"
    "NAME = NAME_new()",
    "class NAME_c:\n    def __call__(self, make):\n        if not vars(self): self.kept = make()\n"
    "        return self.kept\nNAME = NAME_c()",
    "@functools.cache\ndef NAME_box(): return {}\n"
    "def NAME(make): return NAME_box().setdefault('k', make())",
    "NAME_of = []\n@functools.lru_cache(maxsize=2)\ndef NAME_once(): return NAME_of.pop()()\n"
    "def NAME(make):\n    NAME_once.cache_info().currsize or NAME_of.append(make)\n"
    "    return NAME_once()",
]
# Each defines NAME(), which changes private state and no result.
BOOKKEEPING = [
    "NAME_on = False\ndef NAME():\n    global NAME_on\n    if not NAME_on: NAME_on = True",
    "NAME_n = 0\ndef NAME():\n    global NAME_n\n    NAME_n += 1",
    "NAME_n = {'calls': 0}\ndef NAME(): NAME_n['calls'] += 1",
    "NAME_log = ['started']\ndef NAME(): NAME_log.append('called')",
    "class NAME_c:\n    calls = 0\n    @classmethod\n    def count(cls): cls.calls += 1\n"
    "NAME = NAME_c.count",
]
# Each has a table, and a statement that doubles its first item in place.
TABLES = [
    ("np.ones(2)", "table *= 2"),
    ("[1, 1]", "table[0] *= 2"),
    ("{0: 1}", "table[0] += table[0]"),
]


@dataclass
class StatefulSuite:
    draw: random.Random
    helpers: list = field(default_factory=list)
    variables: list = field(default_factory=list)
    cases: list = field(default_factory=list)
    fail_alone: set = field(default_factory=set)
    """The names of the cases that do."""
    alters: bool = False
    features: list = field(default_factory=list)

    def helper(self, definitions):
        name = f"helper{len(self.helpers)}"
        self.helpers.append(self.draw.choice(definitions).replace("NAME", name))
        return name

    def formula(self, body):
        name = f"formula{len(self.variables)}"
        self.variables.append(variable(name, body))
        return name

    def case(self, name, expected, reform=None, *, passes_alone=True):
        title = f"case {len(self.cases)}"
        case = marsh_case(title, {"pay": 1}, **{name: expected}) | {"absolute_error_margin": 0.001}
        self.cases.append(case | ({"reforms": reform} if reform else {}))
        self.fail_alone.update([] if passes_alone else [title])

    def any_reform(self):
        return self.draw.choice([None, *RATES])


def a_memo_of_a_parameter(suite):
    memo = suite.helper(MEMOS)
    name = suite.formula(f"return {ZERO} + {memo}(lambda: parameters(period).tax.rate)")
    reforms = suite.draw.sample(list(RATES), suite.draw.randint(2, 3))
    for reform in reforms:
        # Some expect what they would get if another key's case had filled the memo.
        source = suite.draw.choice(reforms) if suite.draw.random() < 0.3 else reform
        suite.case(name, RATES[source], reform, passes_alone=source == reform)


def a_flag_or_a_counter(suite):
    name = suite.formula(f"{suite.helper(BOOKKEEPING)}()\nreturn {ZERO} + 1")
    for _ in range(suite.draw.randint(1, 3)):
        suite.case(name, 1, suite.any_reform())


def a_lazy_table(suite, *, is_edited=False):
    table, edit = suite.draw.choice(TABLES)
    cached = [f"@functools.lru_cache\ndef NAME(): return {table}"]
    if suite.draw.random() < 0.5:
        get = f"table = {suite.helper(cached)}()"
    else:
        get = f"table = {suite.helper(MEMOS)}(lambda: {table})"
    reader = suite.formula(f"{get}\nreturn {ZERO} + table[0]")
    for _ in range(suite.draw.randint(1, 2)):
        suite.case(reader, 1, suite.any_reform())
    if is_edited:
        suite.case(suite.formula(f"{get}\n{edit}\nreturn {ZERO}"), 0, suite.any_reform())
        suite.alters = True


def a_lazy_table_that_is_edited(suite):
    a_lazy_table(suite, is_edited=True)


def draw_stateful_suite(seed):
    suite = StatefulSuite(draw := random.Random(seed))
    kinds = [a_memo_of_a_parameter, a_flag_or_a_counter, a_lazy_table] * 2
    for kind in draw.choices([*kinds, a_lazy_table_that_is_edited], k=draw.randint(1, 3)):
        suite.features.append(kind.__name__)
        kind(suite)
    draw.shuffle(suite.cases)
    return suite


def write_suite(project, suite):
    """Write the suite, and return the name of each case by its id."""
    head = "import functools\nfrom marsh.api import *\n"
    project.write("marsh/state.py", head + "\n".join(suite.helpers) + "\n")
    project.write(
        "marsh/variables/drawn.py", "from marsh.state import *\n" + "".join(suite.variables)
    )
    files = {}
    for case in suite.cases:
        files.setdefault(f"t/{suite.draw.choice('abc')}.yaml", []).append(case)
    for path, cases in files.items():
        project.write(path, cases)
    return {f"{x}::{n}": case["name"] for x in files for n, case in enumerate(files[x])}
