"""See which files, modules and environment variables are asked for, and what is started."""

import contextlib
import functools
import importlib
import importlib.util
import linecache
import os
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from lowtide.core.engines.patching import Patches
from lowtide.core.plan.files import Use, normal

# These hand a path to C code, which opens the file with no audit event.
_NATIVE_READERS = (
    *("h5py/_hl/files.py", "tables/file.py", "pyarrow/parquet/core.py", "pyarrow/feather.py"),
)
# What these read is no input of a test: its own file, a traceback's source, a tool's database.
_TEST_TOOLS = ("_pytest", "pluggy", "lowtide", "coverage", "hypothesis", "_hypothesis")
_IMPORT_SYSTEM = ("importlib._bootstrap", "_frozen_importlib", "zipimport", "importlib.metadata")
_STARTS_A_PROCESS = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.fork")
STARTS_A_SUBPROCESS = "it starts a subprocess"
_UNFOLLOWABLE = {
    **dict.fromkeys((*_STARTS_A_PROCESS, "os.forkpty", "os.spawn"), STARTS_A_SUBPROCESS),
    "socket.connect": "it uses the network",
}
_LISTINGS = ("os.listdir", "os.scandir")
_EVENTS = frozenset({"open", "os.mkdir", "sqlite3.connect", *_LISTINGS, *_UNFOLLOWABLE})


class InputListener:
    """Hears of what code takes from outside. Each method does nothing unless it is overridden."""

    hears_libraries = False
    """Whether to hear of the variables that other packages read, and of the modules' own files."""

    def opened(self, path: str, use: Use, *, by_the_loader: bool = False) -> None: ...

    def read_variable(self, name: str) -> None:
        """Hear of an environment variable. A name that ends with `*` is a pattern."""

    def used_the_working_folder(self) -> None: ...

    def wrote(self, path: str, *, from_scratch: bool) -> None: ...

    def made_folder(self, path: str) -> None: ...

    def escaped(self, how: str, *, by_the_project: bool) -> None:
        """Hear that some code does something whose inputs cannot be followed."""


class Inputs:
    """Tells a listener what the project reads from outside. Get it from `watch_inputs`."""

    def __init__(self, engine: str) -> None:
        self.listener: InputListener | None = None
        self.is_own: Callable[[str], object] = lambda file: False
        self._engine = engine

        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            # Even `id()` raises an event, so this is on every hot path.
            if event in _EVENTS:
                self._note(event, arguments, sys._getframe().f_back)

        sys.addaudithook(audit)
        sys.meta_path.insert(0, self)
        self._watch_paths()
        self._watch_environment()
        get_lines = linecache.getlines

        def getting_lines(filename: str, *more: Any, **named: Any) -> list[str]:
            self._note("open", (filename, "r", 0), sys._getframe(1))
            return get_lines(filename, *more, **named)

        Patches().set(linecache, "getlines", getting_lines)

    def code_started(self, frame: FrameType) -> bool:
        """Look at another package's function as it starts, and return whether its file matters."""
        # Unless it forks, multiprocessing starts a process with no audit event.
        if frame.f_code.co_filename.endswith("multiprocessing/process.py"):
            if frame.f_code.co_name == "start":
                self._note("subprocess.Popen", (), frame)
            return True
        if is_a_reader := frame.f_code.co_filename.endswith(_NATIVE_READERS):
            for value in frame.f_locals.values():
                if isinstance(value, str | os.PathLike) and os.path.isfile(value):
                    self._tell(value, Use.READ)
        return is_a_reader

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> None:
        """Note the files that an import looks for in vain, since adding one would change it."""
        for folder in () if self.listener is None else sys.path if path is None else path:
            start = os.path.join(folder, name.rpartition(".")[2])
            for place in (f"{start}.py", f"{start}/__init__.py", start):
                if not os.path.exists(place):
                    self._tell(place, Use.LOOKED_FOR, by_the_loader=True)

    def _tell(self, path: Any, use: Use, *, by_the_loader: bool = False) -> None:
        if self.listener:
            self.listener.opened(self._whole(path), use, by_the_loader=by_the_loader)

    def _whole(self, path: Any) -> str:
        if self.listener and not os.path.isabs(path):
            self.listener.used_the_working_folder()
        return normal(os.fsdecode(path))

    def _note(self, event: str, arguments: tuple[Any, ...], frame: FrameType | None) -> None:
        if self.listener is None or (event not in _UNFOLLOWABLE and type(arguments[0]) is int):
            return
        if event == "os.mkdir":
            if not os.path.exists(arguments[0]):
                self.listener.made_folder(normal(os.fsdecode(arguments[0])))
            return
        callers = _callers(frame)
        # `pkgutil.get_data` has the import system open a data file.
        is_data = frame and frame.f_back and frame.f_back.f_code.co_name == "get_data"
        if not callers or (callers[0].startswith((*_TEST_TOOLS, *_IMPORT_SYSTEM)) and not is_data):
            if event == "open" and self.listener.hears_libraries and callers:
                self._note_module(callers[0], os.fsdecode(arguments[0]))
        elif event in _UNFOLLOWABLE:
            by_the_project = self._is_for_the_project(frame)
            self.listener.escaped(_UNFOLLOWABLE[event], by_the_project=by_the_project)
        elif callers[0] != f"{self._engine}.tools.test_runner":
            flags = arguments[2] if event == "open" else 0
            if flags & (os.O_WRONLY | os.O_RDWR):
                from_scratch = bool(flags & (os.O_TRUNC | os.O_EXCL))
                self.listener.wrote(self._whole(arguments[0]), from_scratch=from_scratch)
            if not flags & os.O_WRONLY:
                by_the_loader = f"{self._engine}.taxbenefitsystems.tax_benefit_system" in callers
                use = Use.LISTED if event in _LISTINGS else Use.READ
                self._tell(arguments[0] or ".", use, by_the_loader=by_the_loader)

    def _note_module(self, caller: str, file: str) -> None:
        if caller.startswith(_IMPORT_SYSTEM) and file.endswith((".py", ".pyc")):
            with contextlib.suppress(ValueError):  # It is a source file already.
                file = importlib.util.source_from_cache(file)
            self._tell(file, Use.READ)

    def _watch_paths(self) -> None:
        """Hear of `Path.exists`, `os.getcwd` and their like, which raise no audit event."""

        def noting(ask: Any) -> Any:
            @functools.wraps(ask)
            def noted(path: Any, *arguments: Any, **named: Any) -> Any:
                frame = sys._getframe(1)
                # `realpath` asks of each folder above the project, and those differ by machine.
                is_a_question = not (isinstance(path, int) or "realpath" in frame.f_code.co_name)
                if is_a_question and self._is_for_the_project(frame):
                    self._tell(path, Use.LOOKED_FOR)
                return ask(path, *arguments, **named)

            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                able.update([noted] if ask in able else ())
            return noted

        def getcwd(ask: Callable[[], str] = os.getcwd) -> str:
            if self.listener and self._is_for_the_project(sys._getframe(1)):
                self.listener.used_the_working_folder()
            return ask()

        patches = Patches().set(os, "getcwd", getcwd)
        for name in ("stat", "lstat", "access"):
            patches.set(os, name, noting(getattr(os, name)))

    def _watch_environment(self) -> None:
        kind: Any = type(os.environ)

        def noting(method: Any) -> Any:
            def noted(environment: Any, *name: Any) -> Any:
                if self.listener:
                    self._note_variable(self.listener, name, sys._getframe(1))
                return method(environment, *name)

            return noted

        for method in ("__getitem__", "__iter__"):
            Patches().set(kind, method, noting(getattr(kind, method)))

    def _note_variable(self, listener: InputListener, name: Any, frame: FrameType) -> None:
        if self._is_for_the_project(frame, own_words=("environ", "getenv")):
            listener.read_variable(os.fsdecode(name[0]) if name else "*")
        elif listener.hears_libraries and not name:
            # A library that goes through them all is looking for those that start with its name.
            for module in _callers(frame)[:1]:
                listener.read_variable(f"{module.partition('.')[0].upper()}*")
        elif listener.hears_libraries and frame.f_code.co_name not in ("__iter__", "copy"):
            listener.read_variable(os.fsdecode(name[0]))

    def _is_for_the_project(self, frame: FrameType | None, own_words: Sequence[str] = ()) -> bool:
        """Check whether the project's code is asking, directly or through a library.

        A function of the standard library that uses one of `own_words` is asking for itself.
        """
        while self.listener and frame is not None:
            code, module = frame.f_code, frame.f_globals.get("__name__") or ""
            if self.is_own(code.co_filename):
                return True
            if module.startswith((*_TEST_TOOLS, *_IMPORT_SYSTEM, f"{self._engine}.")):
                return False
            is_standard = module.partition(".")[0] in sys.stdlib_module_names
            passes_it_on = code.co_name in ("getenv", "getenvb", "expandvars")
            if is_standard and not passes_it_on and any(map(code.co_names.__contains__, own_words)):
                return False
            frame = frame.f_back
        return False


# An audit hook cannot be removed, so a process and its forks share one.
_inputs_of_this_process = functools.cache(Inputs)


def watch_inputs(listener: InputListener, engine: str, is_own: Callable[[str], object]) -> Inputs:
    """Tell this listener, in place of any earlier one. `is_own` accepts the project's files."""
    inputs = _inputs_of_this_process(engine)
    inputs.listener, inputs.is_own = listener, is_own
    return inputs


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
