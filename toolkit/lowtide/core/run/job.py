"""What the processes of one run are started with."""

import os

from lowtide.core.plan.batch import YAML_SUFFIXES, line_of
from lowtide.core.plan.sources import package_homes
from lowtide.core.protocol.messages import Job
from lowtide.core.run.spec import RunSpec


def job_for(spec: RunSpec, scratch: str) -> Job:
    plan = spec.plan
    arguments = dict.fromkeys(
        f"{target.path}{target.suffix}"
        if target.selector
        and target.path.suffix not in YAML_SUFFIXES
        and line_of(target.selector) is None
        else str(target.path)
        for target in plan.targets
    )
    cases = (entry for entry in spec.shard.entries if entry.is_case and not entry.error)
    return Job(
        spec.setup,
        plan.batch,
        plan.engine,
        plan.layout,
        list(arguments),
        unreadable=[entry.path for entry in plan.entries if entry.error],
        has_plain_cases=any(not (entry.key or entry.uncached) for entry in cases),
        scratch=scratch,
        packages=list(map(str, package_homes(plan))),
        checkout=spec.checkout,
    )


def environment_for(spec: RunSpec) -> dict[str, str]:
    # Native thread pools do not survive a fork, and several workers would only fight over cores.
    threads = ("OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS", "OMP_NUM_THREADS")
    return {
        **({} if spec.setup.is_a_measurement else dict.fromkeys(threads, "1")),
        **os.environ,
        "PYTHONHASHSEED": str(spec.setup.hash_seed),
        # The engines open test files in the locale's encoding.
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        **spec.plan.batch.env,
    }
