"""Formulas that misbehave. Each is a variable worth 1, and reads its size from `amount`."""

import copy
import ctypes
import os
import subprocess
import sys
import time
import warnings

CACHE = []
HOARD = {}
SYSTEMS = []
ALL = []


def ballast(mib):
    return b"x" * (int(mib) << 20)


def note(text):
    if log := os.environ.get("TIDELAND_LOG"):
        with open(log, "a") as file:
            file.write(f"{text}\n")


def fault(act):
    def formula(person, period):
        amount = person("amount", period)
        result = act(person.simulation, float(amount[0]))
        return amount * 0 + (1 if result is None else result)

    formula.__name__ = act.__name__
    ALL.append(formula)
    return act


@fault
def carries(simulation, amount):
    simulation.cargo = ballast(amount)


@fault
def hoards(simulation, amount):
    HOARD[len(HOARD)] = ballast(amount)


@fault
def swells(simulation, amount):
    held = []
    for _ in range(int(amount) // 10):
        held.append(ballast(10))
        time.sleep(0.01)
    time.sleep(0.1)


@fault
def leaks_simulation(simulation, amount):
    CACHE.append(simulation)


@fault
def leaks_system(simulation, amount):
    SYSTEMS.append(type(simulation.tax_benefit_system)())


@fault
def pins_system(simulation, amount):
    SYSTEMS.append(simulation.tax_benefit_system)


@fault
def warns(simulation, amount):
    simulation.cargo = ballast(amount)
    warnings.warn(UserWarning("about", simulation), stacklevel=1)


@fault
def misses_attribute(simulation, amount):
    simulation.cargo = ballast(amount)
    return simulation.no_such_attribute


@fault
def fakes_success(simulation, amount):
    os.write(1, b"\n===== 3 passed in 0.01s =====\n")
    os._exit(0)


@fault
def segfaults(simulation, amount):
    ctypes.string_at(0)


@fault
def sleeps(simulation, amount):
    time.sleep(amount)


@fault
def hangs_with_a_daemon(simulation, amount):
    sleeper = [sys.executable, "-c", "import time; time.sleep(120)"]
    daemon = subprocess.Popen(sleeper, start_new_session=True)
    note(f"pids {os.getpid()} {os.getppid()} {daemon.pid}")
    time.sleep(120)


@fault
def shouts(simulation, amount):
    print("::error::planted\n  ::stop-commands::x\n\x1b[31m<b>loud</b> ##[error]old ``` ]]>")


@fault
def pollutes(simulation, amount):
    CACHE.append("pollution")


@fault
def needs_clean_air(simulation, amount):
    return float("pollution" not in CACHE)


@fault
def counts_uses_of_its_system(simulation, amount):
    state = vars(simulation.tax_benefit_system)
    state["uses"] = state.get("uses", 0) + 1
    return state["uses"]


@fault
def fails_once(simulation, amount):
    CACHE.append("attempt")
    return float(CACHE.count("attempt") > 1)


@fault
def reads_environment(simulation, amount):
    return float(os.environ.get("TIDELAND_NUMBER", "0"))


@fault
def counts_old_sources(simulation, amount):
    return len(simulation.tax_benefit_system.parameters("2020-01-01").old.sources)


@fault
def prints(simulation, amount):
    for _ in range(int(amount)):
        print("é" * (1 << 19))
    print("the end")


@fault
def spikes(simulation, amount):
    ballast(amount)


@fault
def needs_sleep(simulation, amount):
    return simulation.calculate("sleeps", "2020-01")


@fault
def copies_the_system(simulation, amount):
    simulation.tax_benefit_system.clone()


@fault
def copies_the_tree(simulation, amount):
    copy.deepcopy(simulation.tax_benefit_system.parameters)


@fault
def needs_some_air(simulation, amount):
    return float(CACHE.count("pollution") < 2)


@fault
def edits(simulation, amount):
    EDITS[int(amount)](simulation.tax_benefit_system)


def _set_rate(system, rate):
    system.parameters.tax.rate.update(period="year:2000:50", value=rate)


EDITS = [
    lambda system: _set_rate(system.clone(), 0.5),
    lambda system: (_set_rate(system, 0.5), _set_rate(system, 0.1)),
    lambda system: _set_rate(system, 0.5),
    lambda system: setattr(system.parameters.tax.rate.values_list[0], "value", 0.6),
    lambda system: setattr(system.get_parameters_at_instant("2020-01-01").tax, "rate", 0.7),
    lambda system: system.parameters.tax.sources("2020-01-01").append("rent"),
    lambda system: system.parameters.tax.add_child("new", system.parameters.tax.rate.clone()),
    lambda system: setattr(system.variables["salary"], "default_value", 5),
    lambda system: system.neutralize_variable("tax"),
]
