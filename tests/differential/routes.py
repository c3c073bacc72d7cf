"""Draw a country whose formulas reach their values by random routes, and edits to it.

A route starts at a *source* of a number, and passes through some *steps* on its way to a formula.
Each is a function that writes what it needs into the country, and returns an expression.
"""

import random
from dataclasses import dataclass, field

from shire_files import variable

HEAD = "from drawn.api import *\n"
SYSTEM = "person.simulation.tax_benefit_system"
ARGUMENTS = "person, period, parameters"
YEARS = (2018, 2020, 2022)
PACKAGE = """\
import os
from drawn.api import *
HERE = os.path.dirname(__file__)
class CountryTaxBenefitSystem(TaxBenefitSystem):
    def __init__(self):
        super().__init__([Person, Household])
        self.add_variables_from_directory(HERE + '/variables')
        self.load_parameters(HERE + '/parameters')
        helpers.start(self)
    def get_package_metadata(self):
        return {'name': 'drawn', 'version': '1', 'repository_url': '', 'location': HERE}
if ENGINE == 'policyengine_core':
    system = CountryTaxBenefitSystem()
"""
API = """\
import functools, importlib, os, pathlib, types, yaml
from tideland.api import *
from drawn import helpers
from drawn.helpers import *
ROOT = pathlib.Path(__file__).parents[1]
"""


@dataclass
class Edit:
    """Replaces `old` in a file. With no `old`, it writes the file."""

    what: str
    path: str
    old: str | None
    new: str


@dataclass
class Country:
    dice: random.Random
    files: dict = field(default_factory=dict)
    edits: list = field(default_factory=list)
    cases: list = field(default_factory=list)
    start: list = field(default_factory=list)
    """The statements that run as the system is built."""
    count: int = 0

    def name(self, stem):
        self.count += 1
        return f"{stem}{self.count}"

    def number(self, what, path):
        """One that stands nowhere else, so that an edit can find it."""
        self.count += 1
        text = f"{1000 + self.count}.5"
        self.edits.append(Edit(what, path, text, f"{3000 + self.count}.25"))
        return text

    def append(self, path, text):
        self.files[path] = self.files.get(path, "") + text

    def helper(self, text):
        self.append("drawn/helpers.py", text + "\n")

    def parameter(self, name):
        path = f"drawn/parameters/{name.replace('.', '/')}.yaml"
        years = [2000, *self.dice.sample(range(2017, 2024), self.dice.randint(0, 2))]
        lines = [f"  {y}-01-01: {{value: {self.number('a value', path)}}}\n" for y in years]
        self.files[path] = "values:\n" + "".join(lines)
        start = f"{self.dice.randint(2017, 2023)}-{self.dice.choice(['02', '12'])}-01"
        self.edits.append(
            Edit("a new date", path, "values:\n", f"values:\n  {start}: {{value: 7}}\n")
        )
        return name

    def node(self):
        name = self.name("node")
        for child in "ab":
            self.parameter(f"{name}.{child}")
        path = f"drawn/parameters/{name}/c.yaml"
        self.edits.append(Edit("a new child", path, None, "values: {2019-01-01: {value: 9}}"))
        return name

    def variable(self, expression, *, with_cases=True):
        name = self.name("v")
        self.files[f"drawn/variables/{name}.py"] = HEAD + variable(
            name, f"return person('salary', period) * 0 + ({expression})"
        )
        for year in self.dice.choices(YEARS, k=2) if with_cases else ():
            self.case(name, year)
        return name

    def case(self, name, year, **more):
        given = {"period": f"{year}-01", "input": {"salary": 1}, "output": {name: 0}}
        self.cases.append({"name": name, **given, "absolute_error_margin": 10**9, **more})


SOURCES, STEPS = [], []


def source(function):
    SOURCES.append(function)


def step(function):
    STEPS.append(function)


@source
def a_value(c):
    name = c.parameter(c.name("p"))
    return c.dice.choice(
        [
            f"parameters(period).{name}",
            f"parameters(period)['{name}']",
            f"parameters(period.offset(-2, 'year')).{name}",
            f"{SYSTEM}.parameters.{name}(period.start)",
            f"{SYSTEM}.parameters.children['{name}']('2021-06-01')",
            f"{SYSTEM}.parameters.{name}.values_list[0].value",
            f"{SYSTEM}.parameters.{name}.clone()(period.start)",
            f"{SYSTEM}.clone().get_parameters_at_instant(period.start).{name}",
            f"len(repr({SYSTEM}.parameters.{name})) + {SYSTEM}.parameters.{name}('2000')",
            f"len(yaml.safe_load((ROOT / 'drawn/parameters/{name}.yaml').read_text())['values'])",
        ]
    )


@source
def a_node(c):
    at = f"parameters(period).{(name := c.node())}"
    return c.dice.choice(
        [
            f"sum({at}[key] for key in {at})",
            f"len(dir({at}))",
            f"getattr({at}, 'c', 0)",
            f"sum({at}._children.values())",
            f"{at}[__import__('numpy').array(['b'])][0]",
            f"len(list({SYSTEM}.parameters.{name}.get_descendants()))",
            f"hasattr({SYSTEM}.parameters.{name}, 'c')",
            f"len(os.listdir(ROOT / 'drawn/parameters/{name}'))",
        ]
    )


@source
def a_scale(c):
    path = f"drawn/parameters/{(name := c.name('scale'))}.yaml"

    def bracket(start):
        threshold, rate = (
            f"{{{start}-01-01: {{value: {c.number('a bracket', path)}}}}}" for _ in "tr"
        )
        return f"- {{threshold: {threshold}, rate: {rate}}}\n"

    c.files[path] = "brackets:\n" + bracket(2000) + bracket(2019)
    added = "- {threshold: {2021-01-01: {value: 1}}, rate: {2021-01-01: {value: 1}}}\n"
    c.edits.append(Edit("a new bracket", path, "brackets:\n", f"brackets:\n{added}"))
    return c.dice.choice(
        [
            f"parameters(period).{name}.calc(__import__('numpy').array([5000.0]))[0] / 100",
            f"{SYSTEM}.parameters.{name}.brackets[0].rate('2022')",
        ]
    )


@source
def a_value_derived_while_loading(c):
    origin, name = c.parameter(c.name("p")), c.name("derived")
    value = f"system.parameters.{origin}('2020')"
    way = c.dice.randrange(4)
    if way == 0:
        c.start.append(
            f"system.parameters.{c.parameter(name)}.update(period='year:2000:50', value={value})"
        )
        return f"parameters(period).{name}"
    if way == 1:
        c.helper(f"{name} = []")
        c.start.append(
            f"{name}[:] = [entry.clone() for entry in system.parameters.{origin}.values_list]"
        )
        return f"{name}[0].value"
    if way == 2:
        c.helper(
            f"{name}_of = []\n@functools.cache\n"
            f"def {name}(): return {name}_of.pop().{origin}('2020')"
        )
        c.start.append(
            f"{name}.cache_info().currsize or ({name}_of.append(system.parameters), {name}())"
        )
        return f"{name}()"
    c.start.append(f"system.{name} = {value}")
    return f"{SYSTEM}.{name}"


@source
def a_constant(c):
    name, number = c.name("K"), c.number("a constant", "drawn/helpers.py")
    definition, use = c.dice.choice(
        [
            (f"{name} = {number}", name),
            (f"{name} = {number}", f"helpers.{name}"),
            (f"{name} = {number}", f"getattr(helpers, 'K' + '{name[1:]}')"),
            (f"{name} = {number}", f"(lambda module: module.{name})(helpers)"),
            (f"{name} = {number}", f"importlib.import_module('drawn.helpers').{name}"),
            (f"_{name} = {number}\n{name} = {{'a': [_{name} * 2]}}", f"{name}['a'][0]"),
            (
                f"class {name}:\n    n = {number}\n    def get(self): return self.n",
                f"{name}().get()",
            ),
            (f"{name} = types.SimpleNamespace(n={number})", f"{name}.n"),
            (f"def {name}(n={number}): return n", f"{name}()"),
            (f"{name} = functools.partial(max, {number})", f"{name}(0)"),
            (f"{name} = {{'f': lambda: {number}}}", f"{name}['f']()"),
            (f"{name} = [0]\n{name}[:] = [{number}]", f"{name}[0]"),
            (f"def make{name}(n): return lambda: n\n{name} = make{name}({number})", f"{name}()"),
        ]
    )
    c.helper(definition)
    return use


@source
def a_function(c):
    name, number = c.name("f"), c.number("a function", "drawn/helpers.py")
    overload = f"@functools.singledispatch\ndef {name}(x): return 0\n@{name}.register(int)\n"
    definition, use = c.dice.choice(
        [
            (f"def {name}(): return {number}", f"{name}()"),
            (f"{overload}def _(x): return {number}", f"{name}(1)"),
            (f"def {name}():\n    yield {number}", f"next({name}())"),
            (f"def {name}():\n    def inner(): return {number}\n    return inner", f"{name}()()"),
            (f"class {name}:\n    @property\n    def n(self): return {number}", f"{name}().n"),
        ]
    )
    c.helper(definition)
    return use


@source
def a_patch_to_the_engine(c):
    name = c.name("patch")
    c.helper(f"def {name}(): Variable.{name}_n = {c.number('a patch', 'drawn/helpers.py')}")
    c.start.append(f"{name}()")
    return f"Variable.{name}_n"


@source
def a_data_file(c):
    folder = c.dice.choice(["drawn", "drawn/.hidden", "t", "t/.data", "elsewhere"])
    path = f"{folder}/{c.name('table')}.{c.dice.choice(['csv', 'md'])}"
    if c.dice.random() < 0.2:
        c.edits.append(Edit("a new file", path, None, "5"))
        c.helper(
            f"def {(name := c.name('read'))}(file):\n"
            "    try: return float(file.read_text())\n    except OSError: return 0"
        )
        return f"{name}(ROOT / '{path}')"
    c.files[path] = c.number("a data file", path)
    return f"float((ROOT / '{path}').read_text())"


@source
def a_late_import(c):
    module, name = c.name("late"), c.name("load")
    package = c.dice.choice(["drawn.", ""])
    path = f"{package}{module}".replace(".", "/") + ".py"
    way = c.dice.randrange(4)
    if way == 0:
        c.edits.append(Edit("a new module", path, None, "N = 5\n"))
    elif way == 1:
        c.helper(f"{(constant := c.name('K'))} = {c.number('a constant', 'drawn/helpers.py')}")
        c.files[path] = (
            f"from drawn.helpers import {c.dice.choice([constant, '*'])}\nN = {constant}\n"
        )
    else:
        number = c.number("a late module", path)
        c.files[path] = f"N = {number}\n" if way == 2 else f"def f(): return {number}\nN = f()\n"
    statement = c.dice.choice(
        [
            f"from {package}{module} import N",
            f"import {package}{module}; N = {package}{module}.N",
            f"N = __import__('importlib').import_module('{package}{module}').N",
        ]
    )
    c.helper(f"def {name}():\n    try: {statement}\n    except ImportError: N = 0\n    return N")
    return f"{name}()"


@source
def an_attribute_of_a_variable(c):
    path = f"drawn/variables/{(name := c.name('input'))}.py"
    c.files[path] = HEAD + variable(name, default_value=c.number("a default", path))
    c.edits.append(Edit("a label", path, f"label = '{name}'", "label = 'A longer label'"))
    new = f"drawn/variables/{name}_new.py"
    c.edits.append(Edit("a new variable", new, None, HEAD + variable(f"{name}_new")))
    return c.dice.choice(
        [
            f"person('{name}', period)[0]",
            f"{SYSTEM}.variables['{name}'].default_value",
            f"len({SYSTEM}.get_variable('{name}').label)",
            f"'{name}_new' in {SYSTEM}.variables",
            f"len({SYSTEM}.get_variables())",
            f"sum(each.default_value for each in {SYSTEM}.get_variables(person.entity).values())",
        ]
    )


@step
def another_variable(c, expression):
    name = c.variable(expression, with_cases=False)
    path = f"drawn/variables/{name}.py"
    c.edits.append(Edit("a formula", path, "* 0 +", "* 3 +"))
    later = (
        "    def formula_2019(person, period): return person('salary', period)\n    def formula("
    )
    c.edits.append(Edit("a dated formula", path, "    def formula(", later))
    return c.dice.choice(
        [
            f"person('{name}', period)[0]",
            f"person.simulation.clone().calculate('{name}', period)[0]",
            f"run_formula(person.entity.get_variable('{name}').get_formula(period), {ARGUMENTS})",
        ]
    )


@step
def a_cache(c, expression):
    """Make a table that the first case fills and the later ones read."""
    name = c.name("cache")
    make = f"lambda: {expression}"
    definition = c.dice.choice(
        [
            "N_of = []\n@functools.lru_cache(maxsize=2)\ndef N_once(): return N_of.pop()()\n"
            "def N(make):\n    N_once.cache_info().currsize or N_of.append(make)\n"
            "    return N_once()",
            "N_d = {}\ndef N(make): return N_d['k'] if N_d else N_d.setdefault('k', make())",
            "N_g = None\ndef N(make):\n    global N_g\n"
            "    if N_g is None: N_g = make()\n    return N_g",
            "def N(make, seen=[]):\n    if not seen: seen.append(make())\n    return seen[0]",
            "def N(make):\n    if not hasattr(N, 'n'): N.n = make()\n    return N.n",
            "def N_new():\n    n = None\n    def get(make):\n        nonlocal n\n"
            "        n = make() if n is None else n\n        return n\n    return get\nN = N_new()",
            "class N_c:\n    def __call__(self, make):\n"
            "        if not vars(self): self.n = make()\n"
            "        return self.n\nN = N_c()",
            "@functools.cache\ndef N_box(): return []\n"
            "def N(make):\n    if not N_box(): N_box().append(make())\n    return N_box()[0]",
        ]
    )
    c.helper(definition.replace("None", "\0").replace("N", name).replace("\0", "None"))
    return f"{name}({make})"


@step
def a_store(c, expression):
    """One variable's cases fill it, and other code reads it."""
    name = c.name("store")
    variable, tree = f"{SYSTEM}.variables['salary']", f"{SYSTEM}.parameters"
    definition, write, read = c.dice.choice(
        [
            ("class N:\n    seen = {}", "N.seen['k'] = X", "N.seen.get('k', 0)"),
            ("class N: pass", "N.n = X", "getattr(N, 'n', 0)"),
            ("N = [0]", "N[:] = [X]", "N[0]"),
            ("N = {}\nN_too = N", "N['k'] = X", "N_too.get('k', 0)"),
            ("N = []\nN_all = {'a': (N,)}", "N.append(X)", "sum(N_all['a'][0][:1])"),
            ("N = {}\nclass N_c:\n    kept = N", "N_c.kept['k'] = X", "N.get('k', 0)"),
            ("N = __import__('numpy').zeros(1)", "N[0] = X", "N[0]"),
            ("N = types.SimpleNamespace(n=0)", "N.n = X", "N.n"),
            ("N = 0", "globals()['N'] = X", "helpers.N"),
            ("", f"{SYSTEM}.N = X", f"getattr({SYSTEM}, 'N', 0)"),
            ("", f"setattr({SYSTEM}, 'N'[::-1], X)", f"getattr({SYSTEM}, 'N'[::-1], 0)"),
            ("", "type(person).N = X", "getattr(person, 'N', 0) if 'N' in dir(person) else 0"),
            ("", f"{variable}.N = X", f"getattr({variable}, 'N', 0)"),
            ("", f"{tree}.N = X", f"getattr({tree}, 'N', 0)"),
            ("", f"setattr({tree}, 'N'[::-1], X)", f"getattr({tree}, 'N'[::-1], 0)"),
            ("", f"setattr({tree}, 'N'[::-1], X)", f"vars({tree}).get('N'[::-1], 0)"),
            ("", "parameters('2020').N = X", "getattr(parameters('2020'), 'N', 0)"),
        ]
    )

    def named(text):
        return text.replace("SimpleN", "\0").replace("N", name).replace("\0", "SimpleN")

    c.helper(
        f"{named(definition)}\ndef {name}_fill(X, {ARGUMENTS}):\n    {named(write)}\n    return 0"
    )
    c.variable(f"{name}_fill({expression}, {ARGUMENTS})")
    return named(read)


def a_reform(c):
    target, origin, name = c.parameter(c.name("p")), c.parameter(c.name("p")), c.name("reform")
    path = f"drawn/{name}.py"
    value = f"parameters.{origin}('2020') + {c.number('a reform', path)}"
    c.files[path] = (
        f"{HEAD}def modify(parameters):\n"
        f"    parameters.{target}.update(period='year:2019:2', value={value})\n"
        "    return parameters\n"
        "class reform(Reform):\n    def apply(self): self.modify_parameters(modify)\n"
    )
    reader = c.variable(f"parameters(period).{target}")
    for year in YEARS:
        c.case(reader, year, reforms=f"drawn.{name}.reform")


def draw_country(seed, routes=16):
    c = Country(random.Random(seed))
    c.helper(
        "import functools, types\nfrom tideland.api import Variable\n"
        "def run_formula(formula, *arguments):\n"
        "    return formula(*arguments[: formula.__code__.co_argcount])[0]"
    )
    for _ in range(routes):
        expression = c.dice.choice(SOURCES)(c)
        for each in c.dice.choices(STEPS, k=c.dice.randint(0, 2)):
            expression = each(c, f"({expression})")
        c.variable(expression)
    a_reform(c)
    c.helper("def start(system):\n    " + "\n    ".join(c.start or ["pass"]))
    c.files |= {
        "drawn/__init__.py": PACKAGE,
        "drawn/api.py": API,
        "drawn/variables/salary.py": HEAD + variable("salary"),
        "t/cases.yaml": c.cases,
    }
    return c
