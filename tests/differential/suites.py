"""Draw a suite: cases, reforms, Python tests, conftests, plugins and pytest settings."""

import random
from dataclasses import dataclass, field

from support import (
    HAS_INLINE_PARAMETERS,
    IS_POLICYENGINE,
    case,
    every_kind_of_failure,
    fault,
    reformed,
)

PYTHON_TESTS = {
    "passes": "def test_passes(): pass",
    "parametrized": "@pytest.mark.parametrize('n', [1, 2, 'a::b'])\ndef test_each(n): pass",
    "random ids": "@pytest.mark.parametrize('n', [os.urandom(4).hex() for _ in 'ab'])\n"
    "def test_drawn(n): pass",
    "skips": "def test_skips(): pytest.skip('no')",
    "marked": "@pytest.mark.slow\ndef test_marked(): pass",
    "xfails": "@pytest.mark.xfail\ndef test_xfails(): assert False",
    "warns": "def test_warns():\n    for n in range(3): warnings.warn(f'number {n}')",
    "warns on import": "warnings.warn('as it is imported')\ndef test_after_warning(): pass",
    "class": "class TestGroup:\n    def test_one(self): pass\n    def test_two(self): pass",
    "subtest skips": "class TestParts(unittest.TestCase):\n    def test_parts(self):\n"
    "        with self.subTest(0): self.skipTest('this part')\n        with self.subTest(1): pass",
    "module fixture": "@pytest.fixture(scope='module')\ndef kept(): return []\n"
    "def test_first(kept): kept.append(1)\n"
    "def test_second(kept, tmp_path): assert tmp_path.is_dir()",
    "doctest": "def helper():\n    '''\n    >>> 1 + 1\n    2\n    '''",
    "country": "def test_country():\n    import tideland\n    tideland.CountryTaxBenefitSystem()",
}
FAILING_PYTHON_TESTS = {
    "fails": "def test_fails(): assert False",
    "passes strictly": "@pytest.mark.xfail(strict=True)\ndef test_strict(): pass",
    "setup": "@pytest.fixture\ndef broken(): raise OSError\ndef test_setup(broken): pass",
    "teardown": "@pytest.fixture\ndef messy():\n    yield\n    raise OSError\n"
    "def test_teardown(messy): pass",
    "subtest fails": "class TestBadParts(unittest.TestCase):\n    def test_parts(self):\n"
    "        with self.subTest(0): assert False",
    "import": "import no_such_module",
    "skipped module": "pytest.skip('all of it', allow_module_level=True)",
}

# Each is the body of a plugin. LIMIT is drawn so that some suites pass it and some do not.
SEEING = (
    "seen = []\ndef pytest_runtest_logreport(report):\n"
    "    if report.when == 'call': seen.append(1)\n"
)
PLUGINS = {
    "counts tests": SEEING + "def pytest_sessionfinish(session):\n"
    "    if len(seen) > LIMIT: session.exitstatus = 1",
    "wants tests": SEEING + "def pytest_sessionfinish(session):\n"
    "    if len(seen) < LIMIT: pytest.exit('too few', 1)",
    "counts calls": "calls = []\ndef pytest_runtest_call(item): calls.append(1)\n"
    "def verdict(of): of.exitstatus = of.exitstatus or int(len(calls) > LIMIT)\n"
    "def pytest_sessionfinish(session): verdict(session)",
    "asserts in the summary": "def pytest_terminal_summary(terminalreporter):\n"
    "    assert len(terminalreporter.stats.get('passed', [])) <= LIMIT",
    "decides last": SEEING + "held = []\ndef pytest_sessionstart(session): held.append(session)\n"
    "def pytest_unconfigure():\n    if len(seen) > LIMIT: held[0].exitstatus = 1",
    "wraps the loop": "@pytest.hookimpl(wrapper=True)\ndef pytest_runtestloop(session):\n"
    "    result = yield\n    session.testsfailed += len(session.items) > LIMIT\n    return result",
    "adds a failure": "def pytest_runtest_call(item):\n"
    "    item.session.testsfailed += item.path.name == 'b.yaml'",
    "objects": "def pytest_runtest_teardown(item, nextitem):\n"
    "    if item.path.name == 'b.yaml': item.session.shouldfail = 'not b'",
    "tidies up": "def pytest_sessionfinish(exitstatus): print('done')\n"
    "def pytest_unconfigure(config): print('gone')",
    "keeps the first": "def pytest_collection_modifyitems(items): del items[LIMIT + 1:]",
    "reverses": "def pytest_collection_modifyitems(items): items.reverse()",
    "marks by position": "def pytest_collection_modifyitems(items):\n"
    "    for item in items[LIMIT:]: item.add_marker(pytest.mark.skip)",
    "numbers items": "count = [0]\ndef pytest_itemcollected(item):\n    count[0] += 1\n"
    "    if count[0] == LIMIT: item.add_marker(pytest.mark.xfail(strict=True))",
    "ignores a file": "def pytest_ignore_collect(collection_path):\n"
    "    return collection_path.name in ('b.yaml', 'test_1.py') or None",
    "fails a setup": "def pytest_runtest_setup(item):\n    assert item.path.name != 'c.yml'",
}
AS_AN_OBJECT = """
class Plugin:
    pass
for name, hook in list(vars(theirs).items()):
    if name.startswith("pytest_"):
        setattr(Plugin, name, staticmethod(hook))
def pytest_configure(config):
    config.pluginmanager.register(Plugin())
"""
SETTINGS = [
    "addopts = --doctest-modules",
    "addopts = -m 'not slow'",
    "addopts = -k 'not test_passes'",
    "addopts = --ignore t/deep",
    "addopts = --import-mode=importlib",
    "addopts = --deselect t/test_0.py",
    "addopts = -x",
    "filterwarnings = error::UserWarning",
    "filterwarnings = error:number\n    error:as it is",
    "python_files = test_0.py check_*.py",
    "norecursedirs = deep",
    "xfail_strict = true",
    *["max_warnings = LIMIT"] * 4,
]
OPTIONS = ["-n rate", "-o salary", "-i tax", "-r tideland.reforms.rate_20"]


@dataclass
class Suite:
    files: dict = field(default_factory=dict)
    options: list = field(default_factory=list)
    addopts: str = ""
    features: list = field(default_factory=list)


def draw_suite(seed):
    draw = random.Random(seed)
    suite, limit = Suite(), str(draw.randint(1, 9))
    # A suite that is red for one reason hides every other, so most have no plain failure.
    has_failures = draw.random() < 0.3
    for name in draw.sample(
        ["t/a.yaml", "t/b.yaml", "t/deep/c.yml", "t/deep/d.yaml"], draw.randint(1, 3)
    ):
        cases = [_draw_case(draw, suite, has_failures) for _ in range(draw.randint(1, 3))]
        suite.files[name] = [each for group in cases for each in group]
    if has_failures and draw.random() < 0.15:
        suite.files["t/twice.yaml"] = "- {output: {tax: 0}, output: {tax: 0}}\n"
        suite.features.append("duplicate key")
    names = ["t/test_0.py", "t/test_1.py", "t/deep/test_2.py", "t/check_3.py", "t/deep/test_0.py"]
    for name in draw.sample(names, draw.randint(0, 3)):
        kinds = PYTHON_TESTS | (FAILING_PYTHON_TESTS if has_failures else {})
        chosen = draw.sample(sorted(kinds), draw.randint(1, 3))
        suite.features += chosen
        bodies = "\n".join(kinds[kind] for kind in chosen)
        suite.files[name] = f"import os, unittest, warnings, pytest\n{bodies}\n"
    if draw.random() < 0.55:
        _add_plugin(draw, suite, limit)
    setting = draw.choice(SETTINGS).replace("LIMIT", limit) if draw.random() < 0.55 else ""
    suite.files["pytest.ini"] = f"[pytest]\nmarkers = slow\n{setting}\n"
    if draw.random() < 0.15:
        suite.options = draw.choice(OPTIONS).split()
    suite.features += filter(None, [setting, " ".join(suite.options)])
    return suite


def _draw_case(draw, suite, has_failures):
    kinds = [[case()], [case()], [reformed(20)], [reformed(30)], [fault("warns")]]
    kinds.append([case("with a new variable", reforms="tideland.reforms.bonus")])
    if IS_POLICYENGINE:
        kinds.append([case("dotted", input={"salary": 1000, "tax.rate": 0.5}, tax=500)])
        # Each expects what the engine gives, or what a shortcut that leaks would give.
        leaks = draw.random() < 0.3
        kept = fault("counts_old_sources", expect=1 + leaks, reforms="tideland.reforms.archives")
        meddler = case("meddles", reforms="tideland.reforms.edits_the_imported_system")
        after = case("after meddling", tax=900 if leaks else 100, reforms="tideland.reforms.idle")
        kinds += [[kept], [meddler, after]]
    elif HAS_INLINE_PARAMETERS:
        rate = {"tax": {"rate": {"values": {"2000-01-01": {"value": 0.5}}}}}
        kinds.append([case("inline", tax=500, parameters=rate)])
    if has_failures:
        kinds += [[each] for each in every_kind_of_failure()]
    chosen = draw.choice(kinds)
    suite.features.append(chosen[0]["name"])
    return chosen


def _add_plugin(draw, suite, limit):
    kind = draw.choice(sorted(PLUGINS))
    source = f"import pytest\n{PLUGINS[kind]}\n".replace("LIMIT", limit)
    way = draw.choice(
        ["conftest", "deep conftest", "-p", "pytest_plugins", "object", "test module"]
    )
    suite.features.append(f"{kind} ({way})")
    if way in ("conftest", "deep conftest") and not (
        way == "deep conftest" and kind == "decides last"
    ):
        suite.files["t/conftest.py" if way == "conftest" else "t/deep/conftest.py"] = source
        return
    suite.files["site/theirs.py"] = source
    if way == "pytest_plugins":
        suite.files["conftest.py"] = "pytest_plugins = ['theirs']\n"
    elif way == "object":
        suite.files["conftest.py"] = "import theirs\n" + AS_AN_OBJECT
    elif way == "test module" and kind != "decides last":
        suite.files["t/test_9.py"] = "pytest_plugins = ['theirs']\ndef test_nine(): pass\n"
    else:
        suite.addopts = "-p theirs"
