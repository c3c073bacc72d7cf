"""Tell a callback each time that one of the project's functions starts."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

Started = Callable[[CodeType], bool]
"""Returns False for code that is not the project's, and need not be reported again."""

# The ids that Python leaves free, and then the profiler's.
_TOOL_IDS = (3, 4, 2)


class Monitor:
    """From Python 3.12. Other code runs at full speed after its first call."""

    def __init__(self, started: Started) -> None:
        self._monitoring: Any = vars(sys)["monitoring"]
        monitoring, disable = self._monitoring, self._monitoring.DISABLE
        self._tool = next(tool for tool in _TOOL_IDS if monitoring.get_tool(tool) is None)
        # A generator may have been started by an earlier case.
        self._events = [monitoring.events.PY_START, monitoring.events.PY_RESUME]
        monitoring.use_tool_id(self._tool, "lowtide")
        for event in self._events:
            monitoring.register_callback(
                self._tool, event, lambda code, offset: None if started(code) else disable
            )
        self.renew()

    def renew(self) -> bool:
        """Turn it on. Returns whether it had been on all along."""
        was_on = self._monitoring.get_events(self._tool) == sum(self._events)
        if not was_on:
            self._monitoring.set_events(self._tool, sum(self._events))
        return bool(was_on)


class CallProfiler:
    """For Python 3.11, where every call pays for it."""

    def __init__(self, started: Started) -> None:
        others: set[str] = set()

        def profile(frame: FrameType, event: str, argument: object) -> None:
            if event == "call" and frame.f_code.co_filename not in others:
                others.update(() if started(frame.f_code) else [frame.f_code.co_filename])

        self._profile = profile
        threading.setprofile(profile)
        self.renew()

    def renew(self) -> bool:
        # Another profiler displaces ours, and so does a RecursionError inside it.
        was_on = sys.getprofile() is self._profile
        sys.setprofile(self._profile)
        return was_on


def start_tracing(started: Started) -> Monitor | CallProfiler:
    return Monitor(started) if hasattr(sys, "monitoring") else CallProfiler(started)
