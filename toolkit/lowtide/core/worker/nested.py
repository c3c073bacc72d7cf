"""The nested session's own process: `python -m lowtide.core.worker.nested REQUEST_FILE`."""

import json
import sys
from pathlib import Path
from typing import Any

import pytest

from lowtide.core.config.errors import InputError
from lowtide.core.engines import load_engine
from lowtide.core.plan.keys import engine_of_country
from lowtide.core.worker.isolation import Isolation


class _Notes:
    def __init__(self, isolation: Isolation) -> None:
        self._isolation = isolation
        self.found: dict[str, Any] = {"outcomes": [], "plugins": []}

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call" or not report.passed:
            is_error = report.failed and report.when != "call"
            self.found["outcomes"].append("error" if is_error else report.outcome)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        self.found["plugins"] = self._isolation.verified(session.config)


def main(request_file: Path) -> None:
    request = json.loads(request_file.read_text())
    try:
        isolation = Isolation(request["allow"])
        notes = _Notes(isolation)
        plugins: list[object] = [notes]
        if country := request["country"]:
            engine = load_engine(engine_of_country(country))
            plugins.append(engine.pytest_plugin(engine.load_system(country, [], []), {}))
        answer = {"exit_code": int(isolation.main(request["arguments"], plugins)), **notes.found}
    except InputError as error:
        answer = {"refused": str(error)}
    request_file.with_name("answer.json").write_text(json.dumps(answer))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
