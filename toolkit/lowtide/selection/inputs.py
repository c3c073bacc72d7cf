"""See which files, folders and modules are asked for, and which processes are started."""

import builtins
import importlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Protocol

from lowtide.engines.patching import Patches

# All that pytest takes from a package when it sets it up.
_PACKAGE_SETUP = (
    *("setup_module", "teardown_module", "setUpModule", "tearDownModule"),
    "pytest_plugins",
)
# What these read is no input of a test: its own file, a traceback's source, a tool's database.
_TEST_TOOLS = ("_pytest", "pluggy", "lowtide", "coverage", "hypothesis", "_hypothesis")
_IMPORT_SYSTEM = ("importlib._bootstrap", "_frozen_importlib", "zipimport", "importlib.metadata")
_STARTS_A_PROCESS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
_UNFOLLOWABLE = {
    **dict.fromkeys((*_STARTS_A_PROCESS, "os.forkpty", "os.spawn"), "it starts a subprocess"),
    "socket.connect": "it uses the network",
}
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset({"open", "sqlite3.connect", *_LISTINGS, *_UNFOLLOWABLE})


class InputListener(Protocol):
    def opened(self, path: str, *, is_folder: bool, by_the_loader: bool) -> None: ...

    def wrote(self, path: str, *, from_scratch: bool) -> None: ...

    def escaped(self, how: str) -> None: ...

    def importing(self, load: Callable[[], Any]) -> Any:
        """For a module that is not yet in `sys.modules`. Calls `load` and returns its result."""

    def imported(self, name: str, attributes: Sequence[str] | None, by: FrameType) -> None:
        """`attributes` is None if the importer got the module itself."""


class Inputs:
    """Watches until the process ends, because an audit hook cannot be removed."""

    def __init__(self, listener: InputListener, engine: str) -> None:
        self._listener = listener
        self._engine = engine

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            # Even `id()` raises an event, so this is on every hot path.
            if event in _EVENTS:
                self._note(event, arguments, sys._getframe().f_back)

        sys.addaudithook(audit)
        sys.meta_path.insert(0, self)
        self._watch_imports()

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """A file that was looked for in vain would change the import if it came to be there."""
        for folder in sys.path if path is None else path:
            start = os.path.join(os.path.abspath(folder), name.rpartition(".")[2])
            for place in (f"{start}.py", f"{start}/__init__.py", start):
                if not os.path.exists(place):
                    self._listener.opened(place, is_folder=place is start, by_the_loader=True)

    def _note(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        callers = _callers(frame)
        if not callers or callers[0].startswith((*_TEST_TOOLS, *_IMPORT_SYSTEM)):
            return
        if event in _UNFOLLOWABLE:
            self._listener.escaped(_UNFOLLOWABLE[event])
            return
        if isinstance(arguments[0], int) or callers[0] == f"{self._engine}.tools.test_runner":
            return
        path = os.path.abspath(os.fsdecode(arguments[0] or "."))
        flags = arguments[2] if event == "open" else 0
        if flags & (os.O_WRONLY | os.O_RDWR):
            self._listener.wrote(path, from_scratch=bool(flags & (os.O_TRUNC | os.O_EXCL)))
        if not flags & os.O_WRONLY:
            by_the_loader = f"{self._engine}.taxbenefitsystems.tax_benefit_system" in callers
            self._listener.opened(path, is_folder=event in _LISTINGS, by_the_loader=by_the_loader)

    def _watch_imports(self) -> None:
        """A module runs once. Whoever imports it later gets it from `sys.modules`, unheard of."""
        bootstrap: Any = vars(importlib)["_bootstrap"]
        listener, get_lines = self._listener, linecache.getlines
        statement, by_name, load = (
            builtins.__import__,
            bootstrap._gcd_import,
            bootstrap._find_and_load,
        )

        def loading(name: str, *more: Any) -> Any:
            if name in sys.modules:
                return load(name, *more)
            return listener.importing(lambda: load(name, *more))

        def importing(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> Any:
            module = statement(name, globals, locals, fromlist, level)
            if name.startswith("popen_") and level:
                # multiprocessing starts a process with no audit event.
                listener.escaped(_UNFOLLOWABLE["os.fork"])
            whole = getattr(module, "__name__", name) if level else name
            listener.imported(whole, fromlist or None, sys._getframe(1))
            if not fromlist and "." in name:
                # `import a.b` gives `a`, and through that all its modules.
                listener.imported(name.partition(".")[0], None, sys._getframe(1))
            return module

        def importing_by_name(name: str, package: str | None = None, level: int = 0) -> Any:
            module = by_name(name, package, level)
            whole = importlib.util.resolve_name("." * level + name, package)
            by = sys._getframe(2)
            listener.imported(whole, _PACKAGE_SETUP if _sets_up_a_package(by) else None, by)
            return module

        def getting_lines(filename: str, *more: Any, **named: Any) -> list[str]:
            self._note("open", (filename, "r", 0), sys._getframe(1))
            return get_lines(filename, *more, **named)

        # A warning or a traceback then passes over these frames, as it does the import system's.
        for wrapper in (loading, importing, importing_by_name):
            wrapper.__code__ = wrapper.__code__.replace(
                co_filename="<lowtide importlib._bootstrap>"
            )
        patches = Patches().set(builtins, "__import__", importing)
        patches.set(bootstrap, "_find_and_load", loading).set(
            bootstrap, "_gcd_import", importing_by_name
        )
        patches.set(linecache, "getlines", getting_lines)


def _sets_up_a_package(frame: FrameType | None) -> bool:
    """Whether pytest is importing a folder's `__init__.py`, as it does before its first test."""
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_pytest.")):
        if frame.f_code.co_qualname == "Package.setup":
            return True
        frame = frame.f_back
    return False


def _callers(frame: FrameType | None) -> list[str]:
    """The modules of the nearest frames that are of one package, past the standard library's."""
    found: list[str] = []
    while frame is not None:
        module = frame.f_globals.get("__name__") or ""
        package = module.partition(".")[0]
        is_a_wrapper = frame.f_code.co_name == "getting_lines" and module == __name__
        if module.startswith(_IMPORT_SYSTEM) or not (
            package in sys.stdlib_module_names or is_a_wrapper
        ):
            if found and package != found[0].partition(".")[0]:
                break
            found.append(module)
        frame = frame.f_back
    return found
