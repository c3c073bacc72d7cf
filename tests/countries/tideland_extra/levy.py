from tideland.api import MONTH, Person, Variable


class levy(Variable):
    value_type = float
    entity = Person
    definition_period = MONTH
    label = "Levy"

    def formula(person, period):
        return person("salary", period) / 100
