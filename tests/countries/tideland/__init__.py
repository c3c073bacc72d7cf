"""A small country for either engine, with faults that a test can plant."""

import os
import time
from pathlib import Path

from tideland import faults
from tideland.api import ENGINE, Household, Person, TaxBenefitSystem, variable

HERE = Path(__file__).parent


def _tax(person, period, parameters):
    return person("salary", period) * parameters(period).tax.rate


class CountryTaxBenefitSystem(TaxBenefitSystem):
    def __init__(self):
        super().__init__([Person, Household])
        self.load_parameters(str(HERE / "parameters"))
        self.add_variables(variable("salary"), variable("amount"), variable("tax", _tax))
        self.add_variables(*(variable(fault.__name__, fault) for fault in faults.ALL))
        faults.note("constructed")

    def get_package_metadata(self):
        # Tideland is not installed, and openfisca-core 44 trips over its own warning about that.
        return {"name": "tideland", "version": "1", "repository_url": "", "location": str(HERE)}


_weight = faults.ballast(int(os.environ.get("TIDELAND_WEIGHT_MIB", "0")))
time.sleep(float(os.environ.get("TIDELAND_LOAD_SECONDS", "0")))

if ENGINE == "policyengine_core":
    system = CountryTaxBenefitSystem()
    if os.environ.get("TIDELAND_EDITS_ITS_SYSTEM"):
        system.parameters.tax.rate.update(period="year:2000:50", value=0.9)
