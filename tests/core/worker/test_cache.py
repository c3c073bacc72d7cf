"""The bounded cache, on real systems, against a reference LRU."""

import gc
import sys
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lowtide.core.engines import load_engine
from lowtide.core.worker.heap import Heap
from lowtide.core.worker.release import SystemCache
from support import ENGINE, MIB, case, fault, reformed, slow_on_policyengine

pytestmark = pytest.mark.engine

RATES = {None: 0.1, "rate_20": 0.2, "rate_30": 0.3, "rate_40": 0.4, "bonus": 0.1}


@pytest.fixture(scope="module")
def country():
    engine = load_engine(ENGINE)
    baseline = engine.load_system("tideland", [], [])
    gc.collect()
    gc.freeze()
    yield engine, baseline
    gc.unfreeze()


def ask(engine, serve, baseline, name, extensions=()):
    with engine.serving(serve):
        reforms = [f"tideland.reforms.{name}"] if name else []
        return engine.runner._get_tax_benefit_system(baseline, reforms, list(extensions))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(size=st.integers(0, 3), names=st.lists(st.sampled_from(list(RATES)), max_size=14))
def test_against_a_reference_lru(country, size, names):
    engine, baseline = country
    cache, reference, made = SystemCache(engine, size, Heap()), [], []

    def alive():
        return sum(system() is not None for system in made)

    def serve(request):
        def build():
            # The evicted system must be dead before its replacement starts to grow.
            assert not request.key or alive() <= max(size - 1, 0)
            return request.build()

        return cache.get(type(request)(request.baseline, request.key, build))

    for name in names:
        hits = cache.reforms.hits
        system = ask(engine, serve, baseline, name)
        assert system is not baseline
        assert system.get_parameters_at_instant("2020-01-01").tax.rate == RATES[name]
        assert ("bonus" in system.variables) == (name == "bonus")
        assert cache.reforms.hits - hits == (name in reference)
        if name:
            if name not in reference:
                made.append(weakref.ref(system))
            reference = [name, *(other for other in reference if other != name)][:size]
        del system
        cache.reforms.settle()
        assert alive() == len(reference) <= size
    assert cache.survivors == 0


def test_an_evicted_extension_takes_its_modules_along(country):
    engine, baseline = country
    cache = SystemCache(engine, 0, Heap())
    assert "levy" in ask(engine, cache.get, baseline, None, ["tideland_extra"]).variables
    assert any(name.endswith("_levy") for name in sys.modules)
    cache.reforms.settle()
    assert not any(name.endswith("_levy") for name in sys.modules)


def test_a_system_that_survives_eviction_is_reported(project):
    project.write("a.yaml", [fault("pins_system", reforms=reformed(20)["reforms"]), reformed(30)])
    result = project.lowtide("sweep a.yaml --reform-cache-size 0").exited(0)
    assert result.run["evicted_alive"] == 1
    assert "1 evicted system stayed alive" in result.text


@slow_on_policyengine
def test_peaks_follow_the_cache_size_and_every_summary_says_so(project):
    project.settings('reform-cache-sizes = [0, 2, "unbounded"]')
    project.write("a.yaml", [case(), *(reformed(rate, "heavy") for rate in (20, 30, 40, 20))])
    result = project.lowtide("sweep a.yaml --details").exited(0)
    none, two, every = (run["peak_bytes"] / MIB for run in result.data["runs"])
    assert (two - none, every - two) == (pytest.approx(60, abs=10), pytest.approx(60, abs=10))
    assert [run["reform_cache_size"] for run in result.data["runs"]] == [0, 2, "unbounded"]
    for text in (result.text, (result.out / "summary.md").read_text()):
        assert f"{every:,.0f} MiB" in text
        assert "Recommended cache size" in text
        assert "heavy 20" in text


def test_no_size_is_recommended_where_it_makes_no_difference(project):
    project.write("a.yaml", [case()])
    result = project.call("sweep a.yaml --reform-cache-size 0,2").exited(0)
    assert result.data["recommendations"][0]["reform_cache_size"] is None
    assert "makes no difference" in result.text
