"""The few engine names that Tideland needs, from whichever engine is installed."""

import importlib
import importlib.util

ENGINE = "policyengine_core" if importlib.util.find_spec("policyengine_core") else "openfisca_core"


def _from(module, name):
    return getattr(importlib.import_module(f"{ENGINE}.{module}"), name)


MONTH = _from("periods", "MONTH")
Reform = _from("reforms", "Reform")
TaxBenefitSystem = _from("taxbenefitsystems", "TaxBenefitSystem")
Variable = _from("variables", "Variable")

_build_entity = _from("entities", "build_entity")
Person = _build_entity(key="person", plural="persons", label="Person", is_person=True)
Household = _build_entity(
    key="household",
    plural="households",
    label="Household",
    roles=[{"key": "member", "plural": "members"}],
)


def variable(name, formula=None):
    attributes = {"value_type": float, "entity": Person, "definition_period": MONTH, "label": name}
    return type(name, (Variable,), attributes | ({"formula": formula} if formula else {}))
