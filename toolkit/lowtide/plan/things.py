"""The names of what a case can depend on. They are stored in records, and shown to people."""

VARIABLE = "variable "
"""Its attributes, or that there is no such variable."""
FORMULA = "formula "
"""Its code, with all the project's code and constants that this can reach."""
PARAMETER = "parameter "
"""A parameter or a scale, that a node of this name exists, or that nothing does."""
NODE = "all parameters under "
SNAPSHOT = "the copies of parameters used by "
EVERY_VARIABLE = "the list of variables"
REFORM = "reform "
EXTENSION = "extension "
CACHE = "cache "
"""Stands for all that was read wherever this cache may have been filled."""

# Every case depends on these.
FILE = "file "
PACKAGE = "package "
SETTING = "setting "
OF_EVERY_CASE = (FILE, PACKAGE, SETTING)
