import copy

from tideland import faults
from tideland.api import Reform, variable


def _with_rate(rate, weight_mib=0):
    def modify(parameters):
        parameters.tax.rate.update(period="year:2000:50", value=rate)
        return parameters

    def apply(self):
        self.weight = faults.ballast(weight_mib)
        self.modify_parameters(modify)

    return type(f"rate_{rate}", (Reform,), {"apply": apply})


rate_20, rate_30, rate_40 = map(_with_rate, (0.2, 0.3, 0.4))
heavy_20, heavy_30, heavy_40 = (_with_rate(rate, 60) for rate in (0.2, 0.3, 0.4))


class bonus(Reform):
    def apply(self):
        self.add_variable(variable("bonus", lambda person, period: person("salary", period) / 2))


class idle(Reform):
    def apply(self):
        pass


class archives(Reform):
    """Keeps a deep copy of a node, and then edits a list in the original."""

    def apply(self):
        def modify(parameters):
            parameters.add_child("old", copy.deepcopy(parameters.tax))
            parameters.tax.sources.values_list[0].value.append("rent")
            return parameters

        self.modify_parameters(modify)


class edits_the_imported_system(Reform):
    def apply(self):
        from tideland import system

        system.parameters.tax.rate.update(period="year:2000:50", value=0.9)
