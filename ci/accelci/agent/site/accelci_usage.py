"""Records what one Python process uses of the source. Each process of a job that records loads it as it starts.

Its log has a use on each line: a kind, a path, a line, the calling function's path and line, and the module that was
being imported. A use that comes again is only its number. `results/usage_logs.py` reads it.

Tests mock `os` and `open`, and close descriptors, so this calls only `posix`, and keeps nothing open.
They mock `len` and `isinstance` too, so its functions have their own copy of the built-ins.
"""

from __future__ import annotations

import builtins
import posix
import sys
from _collections import deque  # type: ignore[import-not-found]
from _thread import get_ident
from sys import _getframe

from accelci_probes import (  # type: ignore[import-not-found]
    PROBES,
    has_probes,
    lambda_names,
    probe_imports,
    read_probe,
    unprobed_names,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any, Callable, Mapping

__builtins__ = dict(vars(builtins))  # type: ignore[assignment]

VARIABLE = "ACCELCI_USAGE"  # the folder of the logs
_SITE = __file__.rpartition("/")[0]
_ENCODING = sys.getfilesystemencoding()
_NO_INPUT = posix.O_WRONLY | posix.O_TRUNC | posix.O_PATH | posix.O_DIRECTORY
_PASSING_ON = {*"ast codecs filecmp glob inspect io linecache os pathlib tokenize traceback".split()}  # noqa: SIM905
# These read Python files and list folders for ends of their own.
_TOOLS = (
    *("_frozen_importlib", "importlib._bootstrap", "importlib.metadata"),
    *("_pytest.", "coverage.", "hypothesis.", "accelci_"),
)
_PYTEST_CACHE = "_pytest.cacheprovider"  # it reads for a test
_COMPILERS = ("torch._sources", "torch.jit", "triton.", "tilelang.", "paddle.jit", "taichi.", "warp.")
# These work on the folder in which they start, though no argument names it.
_ON_FOLDER = ("make", "cmake", "ctest", "ninja", "tox", "nox", "pytest", "bazel", "cargo", "ruff", "rg")
_GIT_ON_FOLDER = ("grep", "ls-files")


def _decoded(path: Any) -> str:
    """As `os.fsdecode`."""
    text: str | bytes = posix.fspath(path)  # type: ignore[attr-defined,unused-ignore]
    return text.decode(_ENCODING, "surrogateescape") if isinstance(text, bytes) else text


def _real(path: Any) -> str:
    """Nothing for a file that is not there."""
    try:
        handle = posix.open(path, posix.O_PATH)
        try:
            return posix.readlink(f"/proc/self/fd/{handle}")
        finally:
            posix.close(handle)
    except (OSError, TypeError, ValueError):
        return ""


def _head(path: str, size: int = 1 << 24) -> bytes:
    try:
        handle = posix.open(path, posix.O_RDONLY | posix.O_NONBLOCK)
        try:
            return posix.read(handle, size)
        finally:
            posix.close(handle)
    except (OSError, ValueError):
        return b""


class _Probes(type(sys)):  # type: ignore[misc]
    """torch.compile takes an attribute of a module for a constant, but refuses a built-in that cannot be called."""

    def __call__(self) -> None: ...


class Recorder:
    """Owns this process's log, and the probes that have fired since they were last armed."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.folder = environ[VARIABLE]
        sources = (environ.get(name, "") for name in ("ACCELCI_SOURCE", "ACCELCI_CHECKOUT"))
        self._roots = [f"{root}/" for root in map(_real, sources) if root]
        others = (f"{_real(each)}/" for each in (sys.prefix, sys.base_prefix, f"{_SITE}/.."))
        self._others = tuple(each for each in others if not any(root.startswith(each) for root in self._roots))
        self._modules: dict[str, str] = {}  # by the name of their file
        self._originals: dict[str, list[str]] = {}  # by installed package, the source's folders that have its name
        self._probes: Any = _Probes(PROBES)
        self._probes.__getattr__ = self._on_probe
        self._fired: list[str] = []
        self._importing: set[int] = set()  # the threads that may be inside an import
        self.after_imports: Callable[[], object] = lambda: None  # called before the next function outside of one
        self.names_used: set[str] = set()  # by the functions that have run
        self.names_unprobed: set[str] = set()  # by code that may run at any time, such as a lambda
        self._names: dict[str, set[str]] = {}  # by probe
        self.sources_read: set[str] = set()
        self._begin_log()

    def _begin_log(self) -> None:
        self.log = f"{self.folder}/{posix.getpid()}-{posix.urandom(4).hex()}"
        self.postpones = False  # a rank can be killed at any time, so by default each line is written at once
        self._numbers: dict[str, int] = {}
        self._counter = iter(range(sys.maxsize))  # this and the queue need no lock, which a fork could inherit
        self._pending: deque[str] = deque()
        self._noted: set[str] = set()

    def start(self) -> None:
        if not posix.access(self.folder, posix.F_OK):
            try:  # noqa: SIM105
                posix.mkdir(self.folder)
            except OSError:  # a sibling was first
                pass
        self.note("process", "")
        for module in list(sys.modules.values()):  # as by a .pth file
            if name := self.module_name(_file_of(module)):
                self.note("module", name)
                self.note("unprobed", name)
        setattr(builtins, PROBES, self._probes)
        probe_imports(self.module_name)
        self._watch_import_module()
        posix.register_at_fork(after_in_child=self._after_fork)
        handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "exec": self._on_exec,
            "sqlite3.connect": self._on_open,
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "subprocess.Popen": self._on_program,
            "os.exec": lambda path, words, env: self._on_program(path, words, None, env),
            "os.posix_spawn": lambda path, words, env: self._on_program(path, words, None, env),
            "os.system": lambda command: self._on_program("sh", ["sh", command], None, None),
            "os.putenv": self._on_variable,
            "os.unsetenv": self._on_variable,
            "pickle.find_class": lambda module, _: self._on_loading(module),
        }

        def on_event(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers:
                try:
                    handlers[event](*arguments)
                except (TypeError, ValueError, AttributeError):  # the call itself will say what is wrong with them
                    self.note("blind", event)

        sys.addaudithook(on_event)

    def _watch_import_module(self) -> None:
        """It raises no event for a module that is loaded. It calls this check first, so no import gets a new frame."""
        importlib: Any = sys.modules["_frozen_importlib"]
        check = importlib._sanity_check

        def watched(name: str, package: str, level: int) -> None:
            check(name, package, level)
            self._on_loading(importlib._resolve_name(name, package, level) if level else name)

        importlib._sanity_check = watched

    def _after_fork(self) -> None:
        self._begin_log()
        self.arm()
        self.note("process", "")

    # The log.

    def note(self, kind: str, path: str, line: int = 0, frame: FrameType | None = None) -> None:
        """`frame` is where the use comes from."""
        text = f"{kind}\t{_escaped(path)}\t{line}\t{self._origin(frame)}\n"
        if text not in self._noted:
            self._noted.add(text)
            if text in self._numbers:
                self._pending.append(f"{self._numbers[text]}\n")
            else:
                self._numbers[text] = number = next(self._counter)
                self._pending.append(f"{number}\t{text}")
            if not self.postpones:
                self.flush()

    def switch(self, kind: str, name: str) -> None:
        """What follows is used by that test, fixture or collector."""
        self._pending.append(f">\t{kind}\t{_escaped(name)}\n")
        self._noted = set()
        self.arm()
        self.flush()
        self._note_time("began", self.log)

    def _note_time(self, kind: str, path: Any) -> None:
        """When a file last changed. Turns are timed by the log, since the files' clock lags, and tests mock others."""
        try:  # noqa: SIM105
            self.note(kind, str(posix.stat(path).st_ctime_ns))
        except (OSError, TypeError, ValueError):
            pass

    def flush(self) -> None:
        lines = []
        try:
            while True:
                lines.append(self._pending.popleft())
        except IndexError:
            pass
        try:
            handle = posix.open(self.log, posix.O_WRONLY | posix.O_APPEND | posix.O_CREAT, 0o644)
            try:
                posix.write(handle, "".join(lines).encode(errors="backslashreplace"))
            finally:
                posix.close(handle)
        except OSError:  # as where a test has used up the descriptors
            self._pending.extendleft(reversed(lines))

    def _origin(self, frame: FrameType | None) -> str:
        caller = ""
        while frame:
            code = frame.f_code
            file = code.co_filename
            name = self._modules.get(file)
            if name is None:
                name = self.module_name(file)
            if name and code.co_name != "<module>":
                caller = caller or f"{_escaped(name)}\t{code.co_firstlineno}"
                if get_ident() not in self._importing:
                    break
            elif name and frame.f_globals.get("__name__") not in ("__main__", "__mp_main__"):
                return "\t".join((caller or "\t0", _escaped(name)))
            elif file.endswith("/pluggy/_callers.py"):
                break
            frame = frame.f_back
        return (caller or "\t0") + "\t"

    # Which files are the project's.

    def name_of(self, path: Any) -> str:
        """Within the source, which itself is `.`. Nothing for any other file."""
        real = _real(path)
        _, installed, within = real.rpartition("-packages/")
        if installed:
            return self._original_of(real, within) if real.endswith(".py") else ""
        for root in () if real.startswith(self._others) else self._roots:
            if f"{real}/".startswith(root):
                return real[len(root) :] or "."
        return ""

    def module_name(self, file: str) -> str:
        if file not in self._modules:
            name = "" if file.startswith("<") else self.name_of(file)
            if not file.startswith(("/", "<")) and name:  # it depends on the working folder
                return name
            self._modules[file] = name
        return self._modules[file]

    def _original_of(self, real: str, within: str) -> str:
        """A build may install the project. An installed file stands for the source's only if the two are the same."""
        package = within.partition("/")[0]
        if package not in self._originals:
            folders = ("", "src/", "python/", "lib/") if self._roots else ()
            self._originals[package] = [each for each in folders if _real(f"{self._roots[0]}{each}{package}")]
        for name in (folder + within for folder in self._originals[package]):
            if _real(self._roots[0] + name) and _head(self._roots[0] + name) == _head(real):
                return name
        return ""

    # What it hears.

    def arm(self) -> None:
        while self._fired:
            vars(self._probes).pop(self._fired.pop(), None)

    def _on_probe(self, probe: str) -> None:
        if probe[:1] != "f" or not probe[1:2].isdigit():
            raise AttributeError(probe)
        vars(self._probes)[probe] = None  # Python then finds it without this call
        self._fired.append(probe)
        frame, (path, line) = _getframe(1), read_probe(probe)
        self.note("function", path, line, frame.f_back)
        if probe not in self._names:
            code = frame.f_code
            texts = (each for each in code.co_consts if type(each) is str and each.isidentifier())  # as for `setattr`
            self._names[probe] = {*code.co_names, *texts, *unprobed_names(code)}
            self.names_unprobed |= lambda_names(code)
        self.names_used |= self._names[probe]
        if get_ident() in self._importing and self._origin(frame).endswith("\t"):
            self._importing.discard(get_ident())
            self.after_imports()
        if probe not in frame.f_code.co_names:  # a compiler has read the bytecode
            self.note("compiled", path, line)

    def _on_exec(self, code: Any) -> None:
        if getattr(code, "co_name", "") == "<module>" and (name := self.module_name(code.co_filename)):
            self.note("module", name, 0, _getframe(1))
            self.names_unprobed |= unprobed_names(code)
            if not has_probes(code):
                self.note("unprobed", name)
            self._importing.add(get_ident())
            self.arm()

    def _on_open(self, path: Any, mode: Any = None, flags: int = 0) -> None:
        if flags & _NO_INPUT or isinstance(path, int) or (path := _decoded(path)).endswith(".pyc"):
            return
        frame = _getframe(2) if _getframe(1).f_back else None
        reader = _reader(frame)
        if reader == __name__ or (path.endswith(".py") and reader.startswith(_TOOLS)):
            return
        self._note_written(path, reader)
        if name := self.name_of(path):
            self.note("file", name, 0, frame)
            if name.endswith(".py"):
                self.sources_read.add(path)
                if reader.startswith(_COMPILERS):
                    self.note("compiled", name)

    def _on_listing(self, path: Any) -> None:
        frame = _getframe(1).f_back
        if isinstance(path, int) or (reader := _reader(frame)).startswith(_TOOLS):
            return
        self._note_written(_decoded(path or "."), reader)
        if name := self.name_of(path or "."):
            self.note("folder", name, 0, frame)

    def _note_written(self, path: str, reader: str) -> None:
        """Its time tells which test wrote it, even by native code."""
        if not path.startswith(("/proc/", "/sys/")) and (reader == _PYTEST_CACHE or not reader.startswith(_TOOLS)):
            self._note_time("written", path)

    def _on_loading(self, module: str) -> None:
        """By a name that the code does not spell. It may have been imported long before."""
        if name := self.module_name(_file_of(sys.modules.get(module))):
            self.note("module", name, 0, _getframe(1))

    def _on_variable(self, name: bytes, value: bytes = b"") -> None:
        """multiprocessing starts Python with no event of its own."""
        if name == b"PYTHONPATH" and _SITE not in _decoded(value):
            self.note("blind", "Python with another PYTHONPATH", 0, _getframe(1))

    def _on_program(self, program: Any, arguments: Any, folder: Any, env: Any) -> None:
        words = [*map(_decoded, [arguments] if isinstance(arguments, (str, bytes)) else arguments)]
        program, frame = _decoded(program or words[0]), _getframe(1)
        given = posix.environ if env is None else env
        variables = {_decoded(name): _decoded(value) for name, value in given.items()}
        start = "" if folder is None else f"{_decoded(folder)}/"
        short = program.rpartition("/")[2]
        places = [""] if "/" in program else [f"{each}/" for each in variables.get("PATH", "").split(":")]
        found = next(filter(None, (_real(_from(start, place + program)) for place in places)), "")
        first_line = _head(found, 200).partition(b"\n")[0]
        if short.startswith("python") or (first_line.startswith(b"#!") and b"python" in first_line):
            loads_this = VARIABLE in variables and _SITE in variables.get("PYTHONPATH", "")
            self.note("python" if loads_this and not _is_isolated(words) else "blind", short, 0, frame)
            return
        # No probe reaches another program. It counts where anything says that it works on the source.
        parts = [part.strip("'\";").rpartition("=")[2] for word in words[1:] for part in word.split()[:200]]
        names = [*filter(None, (self.name_of(_from(start, part)) for part in (found, *parts) if part))]
        tools = [part.rpartition("/")[2] for part in (program, *parts)]
        known = _ON_FOLDER + _GIT_ON_FOLDER if "git" in tools else _ON_FOLDER
        if names or any(tool in known or tool.startswith("python") for tool in tools):
            self.note("blind", short, 0, frame)


def _file_of(module: object) -> str:
    """A lazy module would load itself on a plain `getattr`."""
    try:
        return str(object.__getattribute__(module, "__dict__")["__file__"])
    except (AttributeError, KeyError):
        return "<none>"


def _from(folder: str, path: str) -> str:
    return path if path.startswith("/") else folder + path


def _is_isolated(words: list[str]) -> bool:
    """Whether Python's own options keep it from loading this module."""
    for word in words[1:]:
        if word in ("-c", "-m") or word.endswith(".py"):
            break
        if word[:1] == "-" and word[1:2] not in ("-", "W", "X") and not set(word).isdisjoint("IES"):
            return True
    return False


def _reader(frame: FrameType | None) -> str:
    """The module that wants a file, behind the standard ones that open it."""
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _PASSING_ON:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""


def _escaped(text: str) -> str:
    return text if text.isprintable() and "\\" not in text else text.encode("unicode_escape").decode()


recorder: Recorder | None = None


def start(environ: Mapping[str, str]) -> None:
    global recorder
    recorder = Recorder(environ)
    recorder.start()
