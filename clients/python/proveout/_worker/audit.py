"""Hears from Python of each project file that is opened, listed, run or imported."""

import enum
import fcntl
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType
from typing import Any, Protocol, TypeAlias

from proveout._worker.project_files import ProjectFiles
from proveout._worker.rewriting import compile_with_marks


class Access(enum.Enum):
    READ = enum.auto()
    LIST = enum.auto()
    WRITE = enum.auto()
    # Opened in a way that allows both.
    UPDATE = enum.auto()
    # Named in a command line, and so maybe not a file at all.
    MENTION = enum.auto()


class Listener(Protocol):
    files: ProjectFiles

    def accessed(self, access: Access, path: str, frame: FrameType) -> None: ...

    def imported(self, name: str, path: str, frame: FrameType) -> None: ...


_Accesses: TypeAlias = Iterator[tuple[Access, object]]


def _opened(path: object, mode: object, flags: int) -> _Accesses:
    if flags & (os.O_WRONLY | os.O_APPEND | os.O_TRUNC | os.O_EXCL):
        yield Access.WRITE, path
    elif not flags & os.O_DIRECTORY:
        yield Access.UPDATE if flags & os.O_RDWR else Access.READ, path


def _listed(path: object) -> _Accesses:
    yield Access.LIST, "." if path is None else path


def _made(path: Any, mode: int, folder: int) -> _Accesses:
    if not os.path.exists(path := _under(folder, path)):
        yield Access.WRITE, path


def _under(descriptor: int, path: Any) -> str:
    return os.path.join(_path_of(descriptor) if descriptor >= 0 else "", os.fsdecode(path))


def _path_of(descriptor: int) -> str:
    if sys.platform == "darwin":
        return os.fsdecode(fcntl.fcntl(descriptor, fcntl.F_GETPATH, bytes(1024)).partition(b"\0")[0])
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _started(program: Any, argv: Any, cwd: Any = None, *_: object) -> _Accesses:
    folder = os.fsdecode(cwd) if isinstance(cwd, str | bytes | os.PathLike) else ""
    words = [os.fsdecode(word) for word in (argv if isinstance(argv, list | tuple) else [argv])]
    if words[1:2] == ["-c"] and words[0].endswith("sh"):
        words = " ".join(words[2:]).translate(_SHELL_PUNCTUATION).split()
    for before, word in zip(["", *words[:100]], words[:100], strict=False):
        name = f"{word.replace('.', '/')}.py" if before == "-m" else word.rpartition("=")[2]
        if len(name) < 1000 and not before.endswith(">"):
            yield Access.MENTION, os.path.join(folder, name)


_SHELL_PUNCTUATION = str.maketrans({**dict.fromkeys("\"';|&()<", " "), ">": " > "})

_EVENTS: dict[str, Callable[..., _Accesses]] = {
    "open": _opened,
    "os.listdir": _listed,
    "os.scandir": _listed,
    "os.rename": lambda source, target, _, folder: iter([(Access.WRITE, _under(folder, target))]),
    "os.mkdir": _made,
    "sqlite3.connect": lambda path: iter(
        [(Access.UPDATE, os.fsdecode(path).removeprefix("file:").partition("?")[0])]
    ),
    "ctypes.dlopen": lambda path: iter([(Access.MENTION, path)]),
    "subprocess.Popen": _started,
    "os.system": lambda script: _started("sh", ["sh", "-c", script]),
}

_listener: Listener | None = None
_is_installed = False
_in_hook = threading.local()


def listen(listener: Listener | None) -> None:
    """Python cannot remove an audit hook, so there is one for the process, and its listener changes."""
    global _listener, _is_installed
    _listener = listener
    if not _is_installed:
        _is_installed = True
        sys.addaudithook(_hook)
        # On the class, since user code reaches it by more routes than sys.meta_path.
        SourceFileLoader.get_code = _get_code  # type: ignore[method-assign, assignment]


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    # Every audited operation in the process pays for this line.
    if event in _EVENTS:
        _dispatch(event, arguments)


def _dispatch(event: str, arguments: tuple[Any, ...]) -> None:
    if (listener := _listener) is None or getattr(_in_hook, "now", False):
        return
    _in_hook.now = True
    try:
        for access, path in _EVENTS[event](*arguments):
            if isinstance(path, str | bytes | os.PathLike):
                relative = listener.files.relative(os.path.abspath(os.fsdecode(path)))
                if relative is not None:
                    listener.accessed(access, relative, sys._getframe(1))
    except (OSError, TypeError, ValueError):
        pass  # The operation itself is about to refuse the same argument, in its own words.
    finally:
        _in_hook.now = False


_stock_get_code = SourceFileLoader.get_code


def _get_code(self: SourceFileLoader, fullname: str) -> CodeType | None:
    """Project files never use a .pyc, which is checked by size and whole seconds and so can hide an edit."""
    listener = _listener
    relative = listener.files.relative(os.path.abspath(self.path)) if listener else None
    if listener is None or relative is None:
        return _stock_get_code(self, fullname)
    code = compile_with_marks(listener.files.source(relative), os.path.abspath(self.path))
    listener.imported(fullname, relative, sys._getframe(1))
    return code
