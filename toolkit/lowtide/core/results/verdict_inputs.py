"""All that bears on a case's verdict, apart from the project's own files.

Resuming, merging shards and selecting cases each compare this one list.
"""

import importlib.metadata
import json
import os

from packaging.utils import canonicalize_name

from lowtide.core.config.setup import Setup
from lowtide.core.plan.batch import Batch
from lowtide.core.plan.planner import Plan
from lowtide.core.plan.sources import package_homes
from lowtide.core.results.events import Machine


def verdict_inputs(batch: Batch, setup: Setup, machine: Machine) -> dict[str, str]:
    """Return each input of the verdict, under the name that a message gives it."""
    options = batch.options
    values = {
        # Hosted runners take up bug-fix releases at any time.
        "Python": machine.python.rpartition(".")[0],
        "the country": batch.country,
        "--extensions": options.extensions,
        "--reforms": options.reforms,
        "--only-variables": options.only_variables,
        "--ignore-variables": options.ignore_variables,
        "--rootdir": batch.rootdir and os.path.relpath(batch.rootdir, batch.folder),
        "--exact": setup.exact,
        "--order": setup.order,
        "independent-plugins": setup.independent_plugins,
        "fail-on-changed-shared": setup.fail_on_changed_shared,
        **{f"the package {name}": version for name, version in machine.packages.items()},
        **{f"the variable {name}": value for name, value in batch.env.items()},
    }
    return {name: json.dumps(value) for name, value in values.items()}


def for_selection(plan: Plan, setup: Setup, machine: Machine) -> dict[str, str]:
    """Return the inputs without the project's own versions, which change with every merge."""
    owners = importlib.metadata.packages_distributions()
    own = {
        f"the package {canonicalize_name(name)}"
        for home in package_homes(plan)
        for name in owners.get(home.name, [home.name])
    }
    # Neither changes what a case depends on, and a case whose verdict they change fails the run.
    left_out = own | {"--exact", "--order"}
    inputs = verdict_inputs(plan.batch, setup, machine)
    return {name: value for name, value in inputs.items() if name not in left_out}
