"""Tell a callback each time that one of the project's functions starts."""

import sys
import threading
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

Started = Callable[[CodeType], bool]
"""Returns False for code that is not the project's, and need not be reported again."""

# Python leaves 3 and 4 free, but Hypothesis can use only 3. The others are meant for an optimiser
# and a profiler.
_TOOL_IDS = (4, 5, 2)


class Tracer:
    _awaited: FrameType | None = None
    once_is_enough_for: Callable[[str], bool] | None = None
    """Accepts the files whose functions need not be reported a second time."""

    def call_at_end(self, frame: FrameType, ended: Callable[[], None]) -> None:
        """Call `ended` when this frame returns or raises. Only one frame is awaited at a time."""
        self._awaited, self._ended = frame, ended

    def renew(self) -> bool:
        """Turn tracing on, and return whether it had been on all along."""
        raise NotImplementedError

    def pause(self) -> None:
        """Turn tracing off until `renew`."""
        raise NotImplementedError

    def _left(self, frame: FrameType) -> None:
        if frame is self._awaited:
            self._awaited = None
            self._ended()


class _Monitor(Tracer):
    """Traces with `sys.monitoring` from Python 3.12. Other code pays only for its first call."""

    def __init__(self, started: Started) -> None:
        self._monitoring: Any = vars(sys)["monitoring"]
        monitoring, disable = self._monitoring, self._monitoring.DISABLE
        self._tool = next(tool for tool in _TOOL_IDS if monitoring.get_tool(tool) is None)
        monitoring.use_tool_id(self._tool, "lowtide")
        events = monitoring.events

        def starting(code: CodeType, offset: int) -> object:
            once = self.once_is_enough_for
            return None if started(code) and not (once and once(code.co_filename)) else disable

        # A generator may have been started by an earlier case.
        for event in (events.PY_START, events.PY_RESUME):
            monitoring.register_callback(self._tool, event, starting)
        for event in (events.PY_RETURN, events.PY_UNWIND):
            monitoring.register_callback(
                self._tool,
                event,
                lambda *_: self._left(sys._getframe(1)) if self._awaited else None,
            )
        self._events = events.PY_START | events.PY_RESUME | events.PY_UNWIND
        self.renew()

    def call_at_end(self, frame: FrameType, ended: Callable[[], None]) -> None:
        super().call_at_end(frame, ended)
        monitoring = self._monitoring
        monitoring.set_local_events(self._tool, frame.f_code, monitoring.events.PY_RETURN)

    def renew(self) -> bool:
        was_on = self._monitoring.get_events(self._tool) == self._events
        if not was_on:
            self._monitoring.set_events(self._tool, self._events)
        return bool(was_on)

    def pause(self) -> None:
        self._monitoring.set_events(self._tool, 0)


class _CallProfiler(Tracer):
    """Traces with a profile function on Python 3.11, which slows down every call."""

    def __init__(self, started: Started) -> None:
        others: set[str] = set()

        def profile(frame: FrameType, event: str, argument: object) -> None:
            if event == "call":
                if frame.f_code.co_filename not in others and not started(frame.f_code):
                    others.add(frame.f_code.co_filename)
            elif frame is self._awaited and event == "return":
                self._left(frame)

        self._profile = profile
        threading.setprofile(profile)
        self.renew()

    def renew(self) -> bool:
        # Another profiler displaces ours, and so does a RecursionError inside it.
        was_on = sys.getprofile() is self._profile
        sys.setprofile(self._profile)
        return was_on

    def pause(self) -> None:
        threading.setprofile(None)
        sys.setprofile(None)


def start_tracing(started: Started) -> Tracer:
    return _Monitor(started) if hasattr(sys, "monitoring") else _CallProfiler(started)
