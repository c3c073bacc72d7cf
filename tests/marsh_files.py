"""Marsh: a small country with a value of each type, for `explain`, `update` and `untested`."""

from shire_files import ENGINE, ENUMS, value, variable
from support import IS_POLICYENGINE, Project

API = f"""import datetime
import numpy as np
from {ENGINE}.entities import build_entity
from {ENGINE}.model_api import *
from {ENGINE}.taxbenefitsystems import TaxBenefitSystem
from {ENUMS} import Enum
Person = build_entity('person', 'persons', '', is_person=True)
ROLES = [{{'key': 'member', 'plural': 'members'}}]
Household = build_entity('household', 'households', '', roles=ROLES)
class Zone(Enum):
    town = 'town'
    fen = 'fen'
FLOOR = 3
def halve(amount):
    return amount / 2
"""
SYSTEM = """from marsh.api import *
class CountryTaxBenefitSystem(TaxBenefitSystem):
    def __init__(self):
        super().__init__([Person, Household])
        self.add_variables_from_directory(__path__[0] + '/variables')
        self.load_parameters(__path__[0] + '/parameters')
    def get_package_metadata(self):
        return {'name': 'marsh', 'version': '1', 'repository_url': '', 'location': ''}
"""
PAY = "person('pay', period)"
ZONE = {"value_type": "Enum", "possible_values": "Zone", "default_value": "Zone.town"}
VARIABLES = {
    "pay": variable("pay"),
    "zone": variable("zone", **ZONE),
    "size": variable("size", value_type="int", default_value=1),
    "tax/tax": variable("tax", f"return {PAY} * parameters(period).tax.rate"),
    "tax/toll": variable("toll", f"return parameters(period).tax.bands.calc({PAY})"),
    "aid/grant": variable(
        "grant",
        "table = parameters(period).aid.grant[person('zone', period)]\n"
        "return table[np.where(person('size', period) > 1, 'large', 'small')]",
    ),
    "aid/rebate": variable("rebate", f"return halve({PAY}) + FLOOR"),
    "aid/bonus": variable("bonus", "return person('prize', period) * 2"),
    "prize": variable("prize"),
    "net": variable(
        "net",
        f"return {PAY} - person('tax', period) - person('toll', period) + person('grant', period)"
        " + person('rebate', period) + person('bonus', period)",
    ),
    "yearly": variable(
        "yearly",
        "return sum(person('net', month) for month in period.get_subperiods(MONTH))",
        definition_period="YEAR",
    ),
    "is_rich": variable("is_rich", f"return {PAY} > 500", value_type="bool"),
    "moves_to": variable("moves_to", f"return np.where({PAY} > 500, 'fen', 'town')", **ZONE),
    "title": variable("title", f"return np.where({PAY} > 500, 'no', 'Mx')", value_type="str"),
    "paid_on": variable(
        "paid_on", "return person.filled_array(np.datetime64('2020-02-03'))", value_type="date"
    ),
    "daily": variable("daily", "return person('pay', period.first_month)", definition_period="DAY"),
    "ratio": variable("ratio", f"return {PAY} * np.nan"),
    "broken": variable("broken", "raise ValueError('no such rule')"),
    "drawn": variable("drawn", "return person.filled_array(__import__('os').getpid() + 0.0)"),
    "aid/dated": variable("dated", f"return {PAY} + 1")
    + f"    def formula_2030(person, period):\n        return {PAY} + 2\n",
    "listing": variable(
        "listing",
        "system = person.simulation.tax_benefit_system\n"
        "list(system.parameters.get_descendants())\n"
        f"return {PAY} * 0 + (len(list(system.variables.values())) > 0)",
    ),
    "borrows": variable(
        "borrows",
        "return person.entity.get_variable('lent').get_formula(period)(person, period, parameters)",
    ),
    "lent": variable("lent", f"return {PAY} + 5"),
}
if IS_POLICYENGINE:
    VARIABLES["total"] = variable("total", adds="['tax', 'toll']")
PARAMETERS = {
    "tax/rate": value(0.1),
    "tax/old_rate": value(0.5),
    "tax/bands": {"brackets": [{"threshold": value(0), "rate": value(0.01)}]},
    "aid/grant": {
        "town": {"small": value(10), "large": value(20)},
        "fen": {"small": value(30), "large": value(40)},
    },
}


def marsh(root):
    project = Project(root)
    project.write("pyproject.toml", '[tool.lowtide]\ncountry = "marsh"\n')
    project.env |= {"PYTHONPATH": str(root), "PYTHONDONTWRITEBYTECODE": "1"}
    project.write("marsh/api.py", API)
    project.write("marsh/__init__.py", SYSTEM)
    for name, text in VARIABLES.items():
        project.write(f"marsh/variables/{name}.py", "from marsh.api import *\n" + text)
    for name, content in PARAMETERS.items():
        project.write(f"marsh/parameters/{name}.yaml", content)
    return project


def marsh_case(name, given, period="2020-01", **output):
    return {"name": name, "period": period, "input": given, "output": output}


def replace_in(project, name, old, new):
    file = project.root / name
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def add_variable(project, name, body="", **attributes):
    text = "from marsh.api import *\n" + variable(name, body, **attributes)
    project.write(f"marsh/variables/{name}.py", text)


def add_a_formula_that_edits_tax(project):
    add_variable(project, "gross", "total = person('tax', period)\ntotal += 50\nreturn total")
