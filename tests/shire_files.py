"""Tideland with a file for each rule, as a real country has, and edits that each break a case."""

from support import IS_POLICYENGINE, case

ENGINE = "policyengine_core" if IS_POLICYENGINE else "openfisca_core"
ENUMS = "policyengine_core.enums" if IS_POLICYENGINE else "openfisca_core.indexed_enums"
HEAD = "from shire.api import *\n"


def variable(name, body="", **attributes):
    given = {"value_type": "float", "entity": "Person", "definition_period": "MONTH"} | attributes
    lines = [f"{key} = {value}" for key, value in (given | {"label": repr(name)}).items()]
    if body:
        lines += [
            "def formula(person, period, parameters):",
            *(f"    {x}" for x in body.split("\n")),
        ]
    return f"class {name}(Variable):\n" + "".join(f"    {line}\n" for line in lines)


def value(number):
    return {"values": {"2000-01-01": {"value": number}}}


ONE = "person('salary', period) * 0 + "
SYSTEM = "person.simulation.tax_benefit_system"
DATA_FILES = {"beside": "t/beside.csv", "hidden": "shire/.data/a.csv", "outside": "outside.csv"}
DATA_FILES["documented"] = "docs/rates.csv"
FORMULAS = {
    "rent": "return person('salary', period) * parameters(period).rent.share",
    "net": "return person('salary', period) - person('rent', period)",
    "banded": "return parameters(period).bands.calc(person('salary', period))",
    "helped": "return halve(person('salary', period))",
    "constant": f"return {ONE}LIMIT",
    "by_module": f"return {ONE}helpers.FLOOR",
    "late": "from shire.late import number\nfrom shire.later import number as more\n"
    f"from shire import late\nreturn {ONE}number() + more() + late.other()",
    "summed": f"node = parameters(period).grants\nreturn {ONE}sum(node[name] for name in node)",
    "plotted": f"return {ONE}len(list(parameters(period).plots))",
    "indexed": "return parameters(period).zones[person('zone', period)]",
    "optional": f"return {ONE}getattr(parameters(period).rent, 'bonus', 0)",
    "tabled": f"return {ONE}table()",
    "cached": f"return {ONE}helpers.cached_fee(parameters)",
    "fills": f"helpers.KEPT.setdefault('toll', parameters(period).toll)\nreturn {ONE}0",
    "aliased": f"return {ONE}ALSO_KEPT.get('toll', 7)",
    "memoised": f"return {ONE}memo('tithe', lambda: parameters(period).tithe)",
    "guarded": f"if period.start.year < 1900: memo('tithe', int)\nreturn {ONE}0",
    "kept": f"return {ONE}helpers.KEPT.get('toll', 7)",
    "stashed": "system = person.simulation.tax_benefit_system\n"
    "if not hasattr(system, 'stash'): system.stash = parameters(period).duty\n"
    f"return {ONE}system.stash",
    "cloned": "return person.simulation.clone().calculate('deep', period)",
    "deep": f"return {ONE}parameters(period).depth",
    "raw": f"return {ONE}person.simulation.tax_benefit_system.parameters.stamp('2020-01-01')",
    "asks": f"return {ONE}('newcomer' in person.simulation.tax_benefit_system.variables)",
    "counts": "names = person.simulation.tax_benefit_system.variables\n"
    f"return {ONE}sum(name.startswith('new') for name in names)",
    "defaulted": "return person('allowance', period)",
    "viewed": f"return {ONE}parameters(period).view",
    "recalled": f"return {ONE}person.simulation.tax_benefit_system.earlier('wharf')",
    "borrows": "formula = person.entity.get_variable('lent').get_formula(period)\n"
    "return formula(person, period, parameters)",
    "lent": f"return {ONE}18",
    "stores": f"helpers.Store.seen['k'] = parameters(period).cap\nreturn {ONE}0",
    "stored": f"return {ONE}helpers.Store.seen.get('k', 19)",
    "splices": f"helpers.SLICED[:] = [parameters(period).cut]\nreturn {ONE}0",
    "spliced": f"return {ONE}helpers.SLICED[0]",
    "parses": "import yaml\ntext = (helpers.ROOT / 'shire/parameters/parsed.yaml').read_text()\n"
    f"return {ONE}len(yaml.safe_load(text)['values'])",
    "patched": f"return {ONE}Variable.surcharge",
    "dispatched": f"return {ONE}helpers.by_type(1)",
    **{
        name: f"return {ONE}int((helpers.ROOT / {path!r}).read_text())"
        for name, path in DATA_FILES.items()
    },
    "lists": f"return {ONE}('newcomer' in list({SYSTEM}.get_variables()))",
    "inspects": f"return {ONE}('second' in dir(parameters(period).lots))",
    "grows": f"return {ONE}{SYSTEM}.parameters.growth."
    + (
        "relative_change('2001-01-01', '2020-01-01')"
        if IS_POLICYENGINE
        else "values_list[0].value - 100"
    ),
    "seeks": f"try: {SYSTEM}.parameters."
    + ("get_child('lost')" if IS_POLICYENGINE else "lost")
    + f"\nexcept (ValueError, AttributeError): return {ONE}0\nreturn {ONE}1",
    "tries": f"try: import shire.optional\nexcept ImportError: return {ONE}0\nreturn {ONE}1",
    "unread": f"return {ONE}1",
}
FILES = {
    "shire/__init__.py": "import os\nfrom shire.api import *\n__version__ = '1'\n"
    "from shire.views import View\nfrom shire.snapshot import earlier, keep\n"
    "HERE = os.path.dirname(__file__)\n"
    "class CountryTaxBenefitSystem(TaxBenefitSystem):\n"
    "    def __init__(self):\n"
    "        super().__init__([Person, Household])\n"
    "        self.add_variables_from_directory(HERE + '/variables')\n"
    "        self.load_parameters(HERE + '/parameters')\n"
    "        self.parameters.depth.update(period='year:2000:50', "
    "value=self.parameters.price('2020') * 2)\n"
    "        for name in set('abcdefgh'):\n"
    "            self.parameters.plots.add_child(name, self.parameters.plots.first.clone())\n"
    "        self.parameters.add_child('view', View(self.parameters.behind))\n"
    "        keep(self.parameters.wharf, self.parameters.rent.share)\n"
    "        helpers.patch(Variable)\n"
    "    def earlier(self, name): return earlier(name)\n"
    "    def get_package_metadata(self):\n"
    "        return {'name': 'shire', 'version': '1', 'repository_url': '', 'location': HERE}\n"
    + "system = CountryTaxBenefitSystem()\n"
    * IS_POLICYENGINE,
    "shire/api.py": "from tideland.api import *\nfrom shire import helpers\n"
    "from shire.helpers import KEPT as ALSO_KEPT, LIMIT, halve, memo, table\n"
    f"from {ENUMS} import Enum\n",
    "shire/helpers.py": "import functools, pathlib\nBASE = 20\nLIMIT = BASE * 2\nFLOOR = 3\n"
    "KEPT = {}\nHELD = []\nSLICED = [20]\nclass Store: seen = {}\n"
    "ROOT = pathlib.Path(__file__).parents[1]\n"
    "def patch(kind): kind.surcharge = 21\n"
    "@functools.singledispatch\ndef by_type(x): return 0\n"
    "@by_type.register(int)\ndef _(x): return 22\n"
    "MEMO = {}\ndef memo(key, make): return MEMO.get(key) or MEMO.setdefault(key, make())\n"
    "def halve(amount): return divide(amount, 2)\n"
    "def divide(amount, by): return amount / by\n"
    "TABLE = pathlib.Path(__file__).with_name('table.csv')\n"
    "@functools.cache\ndef table(): return int(TABLE.read_text())\n"
    "@functools.cache\ndef fee(): return HELD[-1]('2020-01-01').fee\n"
    "def cached_fee(parameters):\n    HELD[:] = [parameters]\n    return fee()\n",
    "shire/views.py": f"from {ENGINE}.parameters import Parameter\n"
    "class View(Parameter):\n"
    "    def __init__(self, target):\n"
    "        self.name, self.target, self.metadata = 'view', target, {}\n"
    "    values_list = property(lambda self: self.target.values_list)\n"
    "    def _get_at_instant(self, instant): return self.target.get_at_instant(instant)\n"
    "    def clone(self): return View(self.target)\n",
    # As the UK keeps its parameters' histories, for the methods of its system.
    "shire/snapshot.py": "HISTORIES = {}\n"
    "def keep(*leaves):\n"
    "    HISTORIES.update({x.name: [e.clone() for e in x.values_list] for x in leaves})\n"
    "def earlier(name, back=0, *, by=1): return HISTORIES[name][back].value * by\n",
    "shire/bases.py": HEAD + "class Preset(Variable):\n"
    "    def default_array(self, size): return super().default_array(size) + 16\n",
    "shire/variables/preset.py": HEAD
    + "from shire import bases\n"
    + variable("preset").replace("(Variable)", "(bases.Preset)"),
    "shire/late.py": "def number(): return 8\ndef other(): return 0\n",
    "shire/later.py": "def number(): return 0\n",
    "shire/table.csv": "9",
    **dict.fromkeys(DATA_FILES.values(), "23"),
    "shire/unused_reform.py": HEAD + "class unused(Reform):\n    def apply(self): pass\n",
    "shire/NOTES.md": "Nothing opens this.",
    "shire/reforms.py": HEAD + "def move(p):\n"
    "    p.rent.share.update(period='year:2000:50', value=p.model('2020') * 1)\n    return p\n"
    "class moved(Reform):\n    def apply(self): self.modify_parameters(move)\n",
    "shire_extra/__init__.py": '"""An extension."""\n',
    "shire_extra/levy.py": HEAD + variable("levy", "return halve(person('salary', period)) / 50"),
    "shire/variables/salary.py": HEAD + variable("salary"),
    "shire/variables/allowance.py": HEAD + variable("allowance", default_value=5),
    "shire/variables/zone.py": HEAD
    + "class Zone(Enum):\n    north = 'North'\n    south = 'South'\n"
    + variable("zone", value_type="Enum", possible_values="Zone", default_value="Zone.north"),
    **{
        f"shire/variables/{name}.py": HEAD + variable(name, body) for name, body in FORMULAS.items()
    },
    **{
        f"shire/parameters/{name}.yaml": value(number)
        for name, number in {
            "rent/share": 0.25,
            "grants/a": 1,
            "grants/b": 2,
            "zones/north": 11,
            "zones/south": 12,
            "fee": 6,
            "toll": 7,
            "duty": 4,
            "tithe": 10,
            "depth": 0,
            "price": 13,
            "stamp": 14,
            "model": 0.5,
            "behind": 15,
            "wharf": 17,
            "spare": 1,
            "cap": 19,
            "cut": 20,
            "parsed": 1,
            "lots/first": 1,
            "growth": 100,
        }.items()
    },
    "shire/parameters/plots.yaml": {"first": value(1)},
    "shire/parameters/bands.yaml": {
        "brackets": [
            {"threshold": value(0), "rate": value(0.1)},
            {"threshold": value(500), "rate": value(0.2)},
        ]
    },
    "t/conftest.py": "",
    "pytest.ini": "[pytest]\n",
}
EXPECTED = {
    "rent": 250,
    "net": 750,
    "banded": 150,
    "helped": 500,
    "constant": 40,
    "by_module": 3,
    "late": 8,
    "summed": 3,
    "plotted": 9,
    "indexed": 11,
    "optional": 0,
    "tabled": 9,
    "cached": 6,
    "fills": 0,
    "kept": 7,
    "aliased": 7,
    "memoised": 10,
    "guarded": 0,
    "stashed": 4,
    "cloned": 26,
    "raw": 14,
    "viewed": 15,
    "preset": 16,
    "recalled": 17,
    "borrows": 18,
    "stores": 0,
    "stored": 19,
    "splices": 0,
    "spliced": 20,
    "parses": 1,
    "patched": 21,
    "dispatched": 22,
    **dict.fromkeys(DATA_FILES, 23),
    **dict.fromkeys(("lists", "inspects", "grows", "seeks", "tries"), 0),
    "asks": 0,
    "counts": 0,
    "defaulted": 5,
    "salary": 1000,
}
if IS_POLICYENGINE:
    EXPECTED |= {"total": 1245, "gated": 0, "branched": 26}
    FILES |= {
        "shire/variables/total.py": HEAD
        + variable("total", adds=["salary", "rent"], subtracts=["allowance"]),
        "shire/variables/gate.py": HEAD + variable("gate", value_type="bool"),
        "shire/variables/gated.py": HEAD
        + variable("gated", f"return {ONE}1", defined_for="'gate'"),
        "shire/variables/branched.py": HEAD
        + variable(
            "branched", "return person.simulation.get_branch('b').calculate('deep', period)"
        ),
    }
# Each twice, so that the second gets what the first left in any cache.
CASES = [case(name, output={name: number}) for name, number in EXPECTED.items() for _ in range(2)]
CASES += [case("reformed", output={"rent": 500}, reforms="shire.reforms.moved")] * 2
FILES["t/a.yaml"] = CASES
FILES["t/b.yaml"] = [case("extended", output={"levy": 10}, extensions="shire_extra")] * 2


def edit(path, old, new):
    return {path: lambda text: text.replace(old, new)}


def parameter(name):
    return {f"shire/parameters/{name}.yaml": lambda text: "values: {2000-01-01: {value: NUMBER}}"}


def gains(name, year):
    entry = f"values:\n  {year}-01-01: {{value: NUMBER}}\n"
    return edit(f"shire/parameters/{name}.yaml", "values:\n", entry)


def function(name):
    return f"function shire/{name}"


def constant_of(name):
    return f"a constant used by formula {name}"


# Each edit has the cases that it breaks and the reason that they must be given. The edits of one
# round are made together, and a reason shows that no other edit did the selecting.
ROUNDS = {
    "code": [
        (edit("shire/variables/rent.py", "share", "share * NUMBER"), "rent net", "formula rent"),
        (edit("shire/variables/lent.py", "18", "NUMBER"), "borrows", "formula lent"),
        (
            edit("shire/helpers.py", "/ by", "/ by + NUMBER"),
            "helped",
            function("helpers.py:divide"),
        ),
        (edit("shire/helpers.py", "22", "NUMBER"), "dispatched", function("helpers.py:_")),
        (
            edit("shire/helpers.py", "BASE = 20", "BASE = NUMBER"),
            "constant",
            constant_of("constant"),
        ),
        (edit("shire/helpers.py", "R = 3", "R = NUMBER"), "by_module", constant_of("by_module")),
        (
            edit("shire/bases.py", "16", "NUMBER"),
            "preset",
            function("bases.py:Preset.default_array"),
        ),
        (
            edit("shire/variables/allowance.py", "= 5", "= NUMBER"),
            "defaulted",
            "variable allowance",
        ),
        (edit("shire/variables/zone.py", "Zone.north", "Zone.south"), "indexed", "variable zone"),
        (edit("docs/rates.csv", "23", "NUMBER"), "documented", "file docs/rates.csv"),
        ({"shire/optional.py": lambda text: ""}, "tries", "file shire/optional.py"),
    ],
    "parameters": [
        *(
            (parameter(name), cases, f"parameter {name.replace('/', '.')}")
            for name, cases in {
                "rent/share": "rent net",
                "stamp": "raw",
                "fee": "cached",
                "toll": "kept aliased",
                "tithe": "memoised",
                "duty": "stashed",
                "cap": "stored",
                "cut": "spliced",
                "zones/north": "indexed",
                "grants/c": "summed",
                "rent/bonus": "optional",
                "lots/second": "inspects",
                "lost": "seeks",
            }.items()
        ),
        (parameter("price"), "branched" if IS_POLICYENGINE else "cloned", "parameter depth"),
        # The first case in a worker to read the view reads both, so either may be the reason.
        (parameter("behind"), "viewed", ("parameter view", "parameter behind")),
        (parameter("wharf"), "recalled", "a constant used by " + function("snapshot.py:earlier")),
        (gains("growth", 2010), "grows", "parameter growth"),
        (gains("parsed", 2030), "parses", "file shire/parameters/parsed.yaml"),
        (edit("shire/parameters/bands.yaml", "500", "NUMBER"), "banded", "parameter bands"),
        (edit("shire/late.py", "8", "NUMBER"), "late", function("late.py:number")),
        (edit("shire_extra/levy.py", "/ 50", "/ NUMBER"), "extended", "shire_extra/levy.py"),
    ],
    "what exists": [
        (
            {"shire/variables/newcomer.py": lambda _: HEAD + variable("newcomer")},
            "asks counts lists",
            "variable",
        ),
        (
            edit("shire/variables/allowance.py", "Person", "Household"),
            "defaulted",
            "variable allowance",
        ),
        ({"shire/variables/deep.py": None}, "cloned", "deep"),
        (
            edit("shire/variables/zone.py", "north = 'North'", "east = 'East'\n    north = east"),
            "indexed",
            "variable zone",
        ),
        (edit("shire/later.py", "0", "NUMBER"), "late", function("later.py:number")),
        (parameter("model"), "reformed", "parameter model"),
        (edit("t/b.yaml", "levy: 10", "levy: NUMBER"), "extended", "new or edited"),
    ],
    "more": [
        (
            edit("shire/variables/allowance.py", "class allowance", "class grant"),
            "defaulted",
            "variable allowance",
        ),
        (parameter("zones/west/inner"), "indexed", "parameter zones.west.inner"),
        (edit("shire/late.py", "0", "NUMBER"), "late", function("late.py:other")),
        (edit("shire/reforms.py", "* 1", "* NUMBER"), "reformed", function("reforms.py:move")),
    ],
}
if IS_POLICYENGINE:
    TOTAL = "shire/variables/total.py"
    ROUNDS["what exists"].append((edit(TOTAL, "['allowance']", "['net']"), "total", "variable"))
    ROUNDS["more"].append(
        (edit("shire/variables/gated.py", "'gate'", "'salary'"), "gated", "variable gated")
    )
# Each selects every case, and must be named as a cause.
UNCLAIMED = {
    "project file shire/unread.csv": {"shire/unread.csv": lambda text: "C code may open this"},
    "project file shire/table.csv": edit("shire/table.csv", "9", "NUMBER"),
    "project file outside.csv": edit("outside.csv", "23", "NUMBER"),
    "project file shire/.data/a.csv": edit("shire/.data/a.csv", "23", "NUMBER"),
    "project file t/beside.csv": {"t/beside.csv": None},
    "loading: " + function("views.py:View._get_at_instant"): edit(
        "shire/views.py", "_instant(instant)", "_instant(instant) + 1"
    ),
    "loading: " + function("helpers.py:patch"): edit("shire/helpers.py", "21", "NUMBER"),
    "loading: " + function("helpers.py:<module>"): edit(
        "shire/helpers.py", "HELD = []", "HELD = []\nKEPT['toll'] = NUMBER"
    ),
    "loading: file t/conftest.py": {
        "t/conftest.py": lambda text: "def pytest_runtest_call(item): assert 0"
    },
    "pytest's settings in pytest.ini": edit("pytest.ini", "]", "]\naddopts = --setup-only"),
    "the package other": {"other-2.dist-info/METADATA": lambda text: "Name: other\nVersion: 2\n"},
}
