"""See which files, modules and environment variables are asked for, and what is started."""

import builtins
import functools
import importlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any, Protocol

from lowtide.core.engines.patching import Patches
from lowtide.selection import dependencies as d

# These hand a path to C code, which opens the file with no audit event.
NATIVE_READERS = (
    *("h5py/_hl/files.py", "tables/file.py", "pyarrow/parquet/core.py", "pyarrow/feather.py"),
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
    def opened(self, path: str, kind: str, *, by_the_loader: bool = False) -> None:
        """Hear of a path that was used as `kind`: a file, a folder, or a test of its presence."""

    def read_variable(self, name: str) -> None: ...

    def wrote(self, path: str, *, from_scratch: bool) -> None: ...

    def escaped(self, how: str) -> None: ...

    def importing(self, load: Callable[[], Any]) -> Any:
        """Call `load` to import a module for the first time, and return its result."""

    def imported(self, name: str, attributes: Sequence[str] | None, by: FrameType) -> None:
        """Hear of an import statement.

        `attributes` is None if the importer got the module itself.
        """


class Inputs:
    """Notes what the project reads from outside, such as files and environment variables.

    Watches until the process ends, because an audit hook cannot be removed.
    """

    def __init__(self, listener: InputListener, engine: str, is_own: Callable[[str], Any]) -> None:
        self._is_own = is_own
        self._listener = listener
        self._engine = engine

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            # Even `id()` raises an event, so this is on every hot path.
            if event in _EVENTS:
                self._note(event, arguments, sys._getframe().f_back)

        sys.addaudithook(audit)
        sys.meta_path.insert(0, self)
        self._watch_imports()
        self._watch_presence()
        self._watch_environment()

    def native_reader_started(self, frame: FrameType) -> None:
        for value in frame.f_locals.values():
            if isinstance(value, str | os.PathLike) and os.path.isfile(value):
                self._listener.opened(os.path.abspath(value), d.FILE)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Note the files that an import looks for in vain, since adding one would change it."""
        for folder in sys.path if path is None else path:
            start = os.path.join(os.path.abspath(folder), name.rpartition(".")[2])
            for place in (f"{start}.py", f"{start}/__init__.py", start):
                if not os.path.exists(place):
                    self._listener.opened(place, d.PRESENCE, by_the_loader=True)

    def _note(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        callers = _callers(frame)
        # `pkgutil.get_data` has the import system open a data file.
        is_data = frame and frame.f_back and frame.f_back.f_code.co_name == "get_data"
        if not callers or (callers[0].startswith((*_TEST_TOOLS, *_IMPORT_SYSTEM)) and not is_data):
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
            kind = d.FOLDER if event in _LISTINGS else d.FILE
            self._listener.opened(path, kind, by_the_loader=by_the_loader)

    def _watch_presence(self) -> None:
        """Hear of `Path.exists` and its like, which raise no audit event."""

        def noting(ask: Any) -> Any:
            @functools.wraps(ask)
            def noted(path: Any, *arguments: Any, **named: Any) -> Any:
                if not isinstance(path, int) and self._is_for_the_project(sys._getframe(1)):
                    self._listener.opened(os.path.abspath(os.fsdecode(path)), d.PRESENCE)
                return ask(path, *arguments, **named)

            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                able.update([noted] if ask in able else ())
            return noted

        Patches().set(os, "stat", noting(os.stat)).set(os, "access", noting(os.access))

    def _watch_environment(self) -> None:
        kind: Any = type(os.environ)

        def noting(method: Any) -> Any:
            def noted(environment: Any, *name: Any) -> Any:
                if self._is_for_the_project(sys._getframe(1), own_words=("environ", "getenv")):
                    self._listener.read_variable(os.fsdecode(name[0]) if name else "*")
                return method(environment, *name)

            return noted

        for method in ("__getitem__", "__iter__"):
            Patches().set(kind, method, noting(getattr(kind, method)))

    def _is_for_the_project(self, frame: FrameType | None, own_words: Sequence[str] = ()) -> bool:
        """Check whether the project's code is asking, directly or through a library.

        A function of the standard library that uses one of `own_words` is asking for itself.
        """
        while frame is not None:
            code, module = frame.f_code, frame.f_globals.get("__name__") or ""
            if self._is_own(code.co_filename):
                return True
            if module.startswith((*_TEST_TOOLS, *_IMPORT_SYSTEM, f"{self._engine}.")):
                return False
            is_standard = module.partition(".")[0] in sys.stdlib_module_names
            passes_it_on = code.co_name in ("getenv", "getenvb", "expandvars")
            if is_standard and not passes_it_on and any(map(code.co_names.__contains__, own_words)):
                return False
            frame = frame.f_back
        return False

    def _watch_imports(self) -> None:
        """Watch import statements, because a module runs only for its first importer."""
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
            if not _sets_up_a_package(by):
                listener.imported(whole, None, by)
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
    """Check whether pytest is importing a folder's `__init__.py` before its first test."""
    while frame and frame.f_globals.get("__name__", "").startswith(("importlib", "_pytest.")):
        if frame.f_code.co_qualname == "Package.setup":
            return True
        frame = frame.f_back
    return False


def _callers(frame: FrameType | None) -> list[str]:
    """Return the nearest calling modules of one package, skipping the standard library."""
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
