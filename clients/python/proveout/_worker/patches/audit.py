"""Hears from Python of each file, variable, program and module that code uses.

A Python subprocess runs this file too (see `child/`), perhaps in another version and with no proveout.
So it imports little, and only from the standard library.
"""

from __future__ import annotations

import _thread
import enum
import os
import sys
from importlib.machinery import SourceFileLoader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from types import CodeType, FrameType
    from typing import Any

    _Accesses = Iterator[tuple["Access", object]]

# Tells a subprocess where to report: a file, a colon, and the number of the launch.
LOG_VARIABLE = "PROVEOUT_READS_LOG"
STANDARD = os.path.dirname(os.__file__) + os.sep

# What these look at describes the machine or the installation, whatever the code that calls them does.
_BOOKKEEPING = (
    *(
        STANDARD + name
        for name in (
            "importlib/metadata/", "ctypes/util.py", "inspect.py", "mimetypes.py", "platform.py",
            "sysconfig", "tempfile.py", "uuid.py",
        )
    ),
    "<frozen zipimport",
)  # fmt: skip
# The files whose frames count as Python's own on the way to the code behind an access. Each adds itself.
HOOK_FILES = {__file__}
_RESOLVERS = frozenset({"_fill_cache", "get_code", "get_source", "realpath", "resolve", "get_exec_path"})


class Access(enum.Enum):
    READ = enum.auto()
    LIST = enum.auto()
    # Asked whether it exists.
    TEST = enum.auto()
    WRITE = enum.auto()
    # Written, and it did not exist.
    CREATE = enum.auto()
    # A folder that would have been made, had it not been there.
    ENSURE = enum.auto()
    # Used in a way that allows both reading and writing.
    UPDATE = enum.auto()
    # The rest have a name, not a path.
    VARIABLE = enum.auto()
    ALL_VARIABLES = enum.auto()
    PROGRAM = enum.auto()
    # Code whose reads no hook hears of.
    UNSEEN = enum.auto()


class Listener:
    """Is told what code uses. Each frame is the innermost one, if there is any."""

    def accessed(self, access: Access, subject: str, frame: FrameType | None) -> None:
        raise NotImplementedError

    def started(self, argv: list[str], folder: str, env: Mapping[Any, Any], frame: FrameType | None) -> None:
        raise NotImplementedError

    def loads(self, name: str, path: str, frame: FrameType | None) -> CodeType | None:
        """The code to run for a module, or None to leave that to Python."""
        raise NotImplementedError


class Log(Listener):
    """Reports from a subprocess to the worker, a line for each thing that it used."""

    def __init__(self, address: str) -> None:
        self._file, _, self._launch = address.rpartition(":")
        self._told: set[object] = set()

    def accessed(self, access: Access, subject: str, frame: FrameType | None) -> None:
        if not is_standard(subject):
            self._tell("accessed", access.name, subject)

    def started(self, argv: list[str], folder: str, env: Mapping[Any, Any], frame: FrameType | None) -> None:
        self._tell("started", tuple(argv), folder)

    def loads(self, name: str, path: str, frame: FrameType | None) -> CodeType | None:
        if is_standard(path):
            return None
        if is_installed(path):
            # One module tells of its package.
            self._tell("loads", name, path, once_for=".".join(name.split(".")[:3]))
            return None
        self._tell("loads", name, path)
        # A .pyc is checked by size and whole seconds, and so can hide an edit.
        with open(path, "rb") as file:
            return compile(file.read(), path, "exec", dont_inherit=True)

    def _tell(self, *record: object, once_for: object = None) -> None:
        if (once_for or record) in self._told:
            return
        self._told.add(once_for or record)
        try:
            descriptor = os.open(self._file, os.O_WRONLY | os.O_APPEND)
        except OSError:
            return  # It has outlived the worker.
        try:
            os.write(descriptor, f"{(self._launch, *record)!a}\n".encode())
        finally:
            os.close(descriptor)


def is_installed(file: str) -> bool:
    return "/site-packages/" in file or "/dist-packages/" in file


def is_standard(file: str) -> bool:
    return file.startswith((STANDARD, "<frozen ")) and not is_installed(file)


def _opened(path: Any, mode: object, flags: int) -> _Accesses:
    if isinstance(path, int) or flags & os.O_DIRECTORY:
        return
    # "a+" may only read what is there.
    only_appends = flags & os.O_APPEND and not (flags & os.O_RDWR and os.path.exists(path))
    if only_appends or flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        # tempfile names the folder, and leaves the file to an opener.
        if not os.path.isdir(path):
            yield from _written(path)
    else:
        yield Access.UPDATE if flags & os.O_RDWR else Access.READ, path


def _written(path: Any, folder: int | None = -1) -> _Accesses:
    path = _under(folder, path)
    yield Access.WRITE if os.path.lexists(path) else Access.CREATE, path


def _made(path: Any, mode: int, folder: int) -> _Accesses:
    path = _under(folder, path)
    yield Access.ENSURE if os.path.exists(path) else Access.CREATE, path


def _listed(path: object) -> _Accesses:
    yield Access.LIST, "." if path is None else path


def _connected(database: Any) -> _Accesses:
    if (path := os.fsdecode(database).split("file:")[-1].partition("?")[0]) not in ("", ":memory:"):
        yield Access.UPDATE, path


def _linked(path: Any) -> _Accesses:
    if path and "/" in os.fsdecode(path):
        yield Access.READ, path


def _under(descriptor: int | None, path: Any) -> str:
    return os.path.join(
        "" if descriptor is None or descriptor < 0 else _path_of(descriptor), os.fsdecode(path)
    )


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        import fcntl

        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _on_files(accesses: Callable[..., _Accesses]) -> Callable[..., None]:
    def report(listener: Listener, frame: FrameType | None, *arguments: object) -> None:
        for access, path in accesses(*arguments):
            if isinstance(path, (str, bytes, os.PathLike)):
                full = os.path.abspath(os.fsdecode(path))
                is_write = access in (Access.WRITE, Access.CREATE)
                if is_write or not _is_bookkeeping(frame, full):
                    listener.accessed(access, full, frame)

    return report


def _tested(listener: Listener, frame: FrameType | None, path: Any, folder: int | None) -> None:
    if isinstance(path, int) or _is_bookkeeping(frame, full := os.path.abspath(_under(folder, path))):
        return
    callers = [caller.f_code.co_name for caller in _standard_frames(frame)]
    if "which" in callers:
        listener.accessed(Access.PROGRAM, os.path.basename(full), frame)
    else:
        listener.accessed(Access.READ if "getsize" in callers else Access.TEST, full, frame)


def _looked_up(listener: Listener, frame: FrameType | None, name: Any) -> None:
    if not _is_bookkeeping(frame, ""):
        listener.accessed(Access.VARIABLE, os.fsdecode(name), frame)


def _iterated(listener: Listener, frame: FrameType | None) -> None:
    if _is_bookkeeping(frame, ""):
        return
    listener.accessed(Access.ALL_VARIABLES, "", frame)
    inner = list(_standard_frames(frame))
    if (caller := inner[-1].f_back if inner else frame) is not None:
        file = caller.f_code.co_filename
        for name in _setting_names(caller) if is_installed(file) else _names_looked_up_in(file):
            listener.accessed(Access.VARIABLE, name, frame)


def _setting_names(frame: FrameType | None) -> Iterator[str]:
    """What pydantic-settings is about to look up, by default in any case, in its copy of the environment."""
    while frame is not None and frame.f_globals.get("__name__", "").startswith("pydantic_settings"):
        source: Any = frame.f_locals.get("self")
        if hasattr(source, "_extract_field_info"):
            spelt = {name.lower(): name for name in os.environ}
            for field_name, field in source.settings_cls.model_fields.items():
                for _, name, _ in source._extract_field_info(field, field_name):
                    yield name if source.case_sensitive else spelt.get(name, name.upper())
                    if delimiter := getattr(source, "env_nested_delimiter", None):
                        yield f"{name.upper()}{delimiter}*"
            return
        frame = frame.f_back


def _names_looked_up_in(file: str) -> list[str]:
    """What a source file may look up in a copy of the environment. `NAME*` is all that start so."""
    if file not in _looked_up_in:
        import re

        with open(file, encoding="utf-8", errors="replace") as source:
            found = re.findall(r"""(\[|\.get\(|\.startswith\()\s*["']([A-Z][A-Z0-9_]+)["']""", source.read())
        _looked_up_in[file] = sorted({name + "*" * (how == ".startswith(") for how, name in found})
    return _looked_up_in[file]


def _started(
    listener: Listener, frame: FrameType | None, program: Any, argv: Any, folder: Any, env: Any
) -> None:
    if not _is_bookkeeping(frame, ""):
        words = [os.fsdecode(word) for word in (program, *argv[1:])]
        listener.started(words, os.path.abspath(os.fsdecode(folder or ".")), env or {}, frame)


def _spawned(listener: Listener, frame: FrameType | None, program: Any, argv: Any, env: Any) -> None:
    _started(listener, frame, program, argv, None, env)


def _ran(listener: Listener, frame: FrameType | None, script: Any) -> None:
    _started(listener, frame, "/bin/sh", ["sh", "-c", script], None, None)


def _is_bookkeeping(frame: FrameType | None, path: str) -> bool:
    """Whether Python makes an access for itself, and not for the code that called it."""
    for caller in _standard_frames(frame):
        code = caller.f_code
        if code.co_filename.startswith(_BOOKKEEPING) or code.co_name in _RESOLVERS:
            return True
        if code.co_filename == f"{STANDARD}linecache.py" and path.endswith(".py"):
            return True
    # A traceback looks for the source of the likes of <string>.
    return path.endswith(">")


def _standard_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """The frames of Python's own between an access and the code that asked for it."""
    while frame is not None and (is_standard(file := frame.f_code.co_filename) or file in HOOK_FILES):
        yield frame
        frame = frame.f_back


_EVENTS: dict[str, Callable[..., None]] = {
    "open": _on_files(_opened),
    "os.listdir": _on_files(_listed),
    "os.scandir": _on_files(_listed),
    "os.rename": _on_files(lambda source, target, _, folder: _written(target, folder)),
    "os.remove": _on_files(_written),
    "shutil.rmtree": _on_files(_written),
    "os.mkdir": _on_files(_made),
    "sqlite3.connect": _on_files(_connected),
    "ctypes.dlopen": _on_files(_linked),
    "subprocess.Popen": _started,
    "os.posix_spawn": _spawned,
    "os.exec": _spawned,
    "os.system": _ran,
}

current: Listener | None = None
_is_installed = False
_looked_up_in: dict[str, list[str]] = {}


class _Muted(_thread._local):
    """Within `with muted`, this thread is not listened to."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


muted = _Muted()


def listen(listener: Listener | None) -> None:
    """Tells the listener of all that is used from now on. Python cannot remove a hook, so one serves all."""
    global current, _is_installed
    current = listener
    if not _is_installed:
        _is_installed = True
        sys.addaudithook(_hook)
        # On the class, since user code reaches it by more routes than sys.meta_path.
        SourceFileLoader.get_code = _get_code  # type: ignore[method-assign, assignment]
        _watch_variables()
        for name in ("stat", "lstat", "access"):
            setattr(os, name, _WatchedTest(name))
        # In Python 3.13, Path.glob tests for a name with the os.lstat that it found when it was imported.
        if hasattr(globber := getattr(sys.modules.get("glob"), "_StringGlobber", None), "lstat"):
            setattr(globber, "lstat", os.lstat)  # noqa: B010
        if sys.version_info >= (3, 14):
            _watch_interpreters()


def overhear(event: str, hear: Callable[..., None]) -> None:
    """Has `hear` called with the frame and arguments of each such audit event, unless it is Python's own."""
    report = _EVENTS.get(event)

    def report_to_both(listener: Listener, frame: FrameType | None, *arguments: object) -> None:
        if not _is_bookkeeping(frame, ""):
            hear(frame, *arguments)
        if report is not None:
            report(listener, frame, *arguments)

    _EVENTS[event] = report_to_both


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    # Every audited operation in the process pays for this line.
    if event in _EVENTS:
        _dispatch(_EVENTS[event], *arguments)


def _dispatch(report: Callable[..., None], *arguments: object) -> None:
    if (listener := current) is None or muted.depth:
        return
    with muted:
        try:  # noqa: SIM105
            report(listener, sys._getframe(1).f_back, *arguments)
        except (OSError, TypeError, ValueError):
            pass  # The operation itself is about to refuse the same argument, in its own words.


def _watch_variables() -> None:
    kind: Any = type(os.environ)
    get, iterate = kind.__getitem__, kind.__iter__
    # The very objects that iteration gives as names. `dict(os.environ)` looks each of them up.
    listed: dict[object, object] = {}

    def __getitem__(self: object, name: object) -> object:
        if isinstance(name, (str, bytes)) and listed.get(name) is not name:
            _dispatch(_looked_up, name)
        return get(self, name)

    def __iter__(self: object) -> Iterator[object]:
        _dispatch(_iterated)
        # Python has one object for all strings of the same single letter.
        return (listed.setdefault(name, name) if name[1:] else name for name in iterate(self))

    kind.__getitem__, kind.__iter__ = __getitem__, __iter__


def _watch_interpreters() -> None:
    """Tells of each new subinterpreter. It gets none of these patches, and no audit event tells of it."""
    interpreters = __import__("_interpreters")
    stock = interpreters.create

    def create(*arguments: object, **options: object) -> object:
        _dispatch(lambda listener, frame: listener.accessed(Access.UNSEEN, "in a subinterpreter", frame))
        return stock(*arguments, **options)

    setattr(interpreters, "create", create)  # noqa: B010


class _WatchedTest:
    """Stands in for `os.stat` and its like: every test for a file calls one, and no audit event tells of it.

    Like a built-in, and unlike a function, it does not become a method where a class holds it.
    """

    def __init__(self, name: str) -> None:
        self.__module__, self.__name__, self.__wrapped__ = "os", name, getattr(os, name)
        for able in (
            os.supports_dir_fd,
            os.supports_fd,
            os.supports_follow_symlinks,
            os.supports_effective_ids,
        ):
            if self.__wrapped__ in able:
                able.add(self)

    def __call__(self, path: object, *arguments: object, **options: Any) -> object:
        _dispatch(_tested, path, options.get("dir_fd"))
        return self.__wrapped__(path, *arguments, **options)

    def __reduce__(self) -> str:
        return self.__name__


_stock_get_code = SourceFileLoader.get_code


def _get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
    if (listener := current) is not None:
        with muted:
            code = listener.loads(fullname, os.path.abspath(self.path), sys._getframe(1))
        if code is not None:
            return code
    return _stock_get_code(self, fullname)
