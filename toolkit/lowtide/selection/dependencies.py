"""The names of what a case can depend on. They are stored in records, and shown to people."""

from pathlib import PurePath

from lowtide.core.config.text import digest as digest
from lowtide.core.plan.files import Use
from lowtide.core.worker.outline import MODULE as MODULE

VARIABLE = "variable "
"""A case depends on a variable's attributes, or on there being no such variable."""
EVERY_VARIABLE = "the list of variables"
PARAMETER = "parameter "
"""With dates, this means the parameter's value on them. Without, it means all of the parameter."""
UNDER = "all parameters under "
EXISTS = "whether there is a parameter "
FUNCTION = "function "
"""FILE:NAME. The name `<module>` stands for all of the file that is in no function."""
TOP_LEVEL = "the top level of "
"""All that a loaded file holds. A case that imports the file can use any of it."""
FILE, FOLDER, PRESENCE = Use
OTHER_MODULE = "module "
"""Followed by a file that is no part of the country. An installed one starts at its package."""
ENVIRONMENT = "environment variable "
"""The name `*` stands for the list of their names."""
OUTSIDE_THE_COUNTRY = (FILE, FOLDER, PRESENCE, OTHER_MODULE, ENVIRONMENT)
"""These get a digest only if some case depends on them."""
ANY_CHANGE = "any change, since Python tests can depend on anything"
SYSTEM = "system "
"""The system that was built for a reform key."""
NAME = "name "
"""No case depends on this itself. It stands for every function that uses the name."""
CACHE = "cache "
"""An `lru_cache`, whose results can be filled in after it has handed them out."""
SOME_CACHE = "some cache"
"""Links all that went into an `lru_cache`. No case depends on it, and so it selects nothing."""
EVERY_CASE = "every case"
"""Links what hooks use between cases."""
EVERY_LATER_CASE = "every later case"
"""Links what a case left where there is no telling who can use it."""
GAVE_A_VALUE = "a value from "
GAVE_THE_DEFAULT = "the default from "
"""Followed by a formula's key. These two select nothing: they tell what is tested."""
READ_WHOLE = "every value under "
"""Goes with `UNDER`, unless the node was only indexed by an array. It too selects nothing."""
BRACKET = "a bracket of "
"""Followed by a scale, a dot, and a threshold in square brackets. It too selects nothing."""
REPLACED = "its own value for "
"""Followed by a parameter that the case's reform replaces, and so does not test."""
ALWAYS = "always: "
"""Followed by what the case did that lowtide cannot follow."""

# These have digests in a snapshot, but a case depends on them only through those above.
CONSTANTS_OF = "a constant used by "
DESCRIPTION = "the description of "
"""Followed by a variable or by `THE_SYSTEM`, a dot, and an attribute such as `label`."""
THE_SYSTEM = "the system"
PROJECT_FILE = "project file "
"""Followed by a file of the repository or of a package, whether or not any case opened it."""
RULES = "lowtide's rules of selection"
LOADING = "loading: "
"""Followed by something that ran or was read while the country loaded."""
FORMULA = "formula "
"""How a variable's formula is shown."""

UNSTABLE = "unstable"
"""A digest that always counts as changed."""
_AT = " at "


def function(file: str, name: str) -> str:
    return f"{FUNCTION}{file}:{name}"


def module_word(path: str) -> str:
    """Return what other code calls the module in this file."""
    file = PurePath(path)
    return file.parent.name if file.stem == "__init__" else file.stem


def with_dates(dependency: str, dates: list[str]) -> str:
    return f"{dependency}{_AT}{' '.join(dates)}"


def split_dates(dependency: str) -> tuple[str, list[str]]:
    """Split a dependency such as `parameter a.b at 2024-01-01` into its name and its dates."""
    name, at, dates = dependency.rpartition(_AT)
    is_dated = (
        at
        and dependency.startswith((PARAMETER, UNDER, READ_WHOLE, BRACKET))
        and dates[:4].isdecimal()
    )
    return (name, dates.split()) if is_dated else (dependency, [])
