"""A pytest plugin that notes each output that a YAML case compares, and lets none of them fail.

It shares no code with `lowtide review`, so that `benchmarks/review.py` can check one by the other.
"""

import hashlib
import json
import os
import sys

import numpy as np
import pytest

_SITUATION = ("period", "input", "reforms", "extensions")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not isinstance(case := getattr(item, "test", None), dict):
        return (yield)
    situation = hashlib.sha256(repr([case.get(key) for key in _SITUATION]).encode()).hexdigest()
    outputs = {}

    def note(value, expected, *margins, message="", **more):
        plain = value.decode_to_str() if hasattr(value, "decode_to_str") else np.asarray(value)
        outputs.setdefault(message.removesuffix(": "), []).append(repr(plain.tolist()))

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(sys.modules[type(item).__module__], "assert_near", note)
        try:
            return (yield)
        finally:
            with open(os.environ["OUTPUT_PROBE"], "a") as file:
                file.write(json.dumps([situation, str(case.get("name") or ""), outputs]) + "\n")
