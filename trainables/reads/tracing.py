"""The part of observing that happens inside a run's Python processes.

It tells the observer what the kernel cannot: which variables are read, which packages are loaded,
and which modules are looked for. Where the kernel does not report files, it reports those too.

A copy of this file is the `sitecustomize` of every Python that a run starts. That may be an older
one without this project, so it imports only the standard library.
"""

from __future__ import annotations

import _imp
import _socket
import _thread
import os
import re
import sys
from contextlib import suppress
from functools import partial, update_wrapper
from types import CodeType, FrameType

TYPE_CHECKING = False  # importing `typing` would slow every Python's start
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

SOCKET_VARIABLE = "WORDLEARN_OBSERVER"
KERNEL_VARIABLE = "WORDLEARN_KERNEL_OBSERVES"
# Looking for this path tells the observer that Python lists the next folder only to find modules.
IMPORT_LISTING = "/wordlearn-import-listing"
END = b"\0\1"  # of a message, whose parts NULs separate

# What a process can do to a path.
LOOK, READ, LIST, EXECUTE = "look", "read", "list", "execute"
CREATE = "create"  # write, and discard what was there
APPEND = "append"  # change without reading
UPDATE = "update"  # open for reading and writing
MKDIR, REMOVE, RENAME, LINK, SYMLINK = "mkdir", "remove", "rename", "link", "symlink"
# What else it can do.
CONNECT, DETACH, VARIABLE, VARIABLES, CODE = "connect", "detach", "variable", "variables", "code"
TOLD_TO_STOP = "told to stop"

# How shells, R, Julia, Perl, Node and OmegaConf spell a variable.
NAMED_VARIABLE = re.compile(r"(?:\$\{?(?!oc\.)|\b(?:getenv|ENV|env)\W{1,3})([A-Za-z_]\w*)")
# Functions of the standard library that only pass a question on.
_GO_BETWEENS = {"get", "getenv", "__contains__", "setdefault", "pop", "expandvars", "__iter__"}
_LIBRARY_FOLDERS = ("/site-packages/", "/dist-packages/")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"  # noqa: PTH120
_MODULE_SUFFIXES = (".py", "/__init__.py", _imp.extension_suffixes()[0])


def opening(flags: int) -> str:
    """Say what opening a path with these flags does to it."""
    if flags & (os.O_DIRECTORY | getattr(os, "O_PATH", 0)):
        return LOOK
    if flags & (os.O_TRUNC | os.O_EXCL) and flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return CREATE
    return APPEND if flags & os.O_WRONLY else UPDATE if flags & os.O_RDWR else READ


class Tracer:
    """Reports what this process does to the observer, and raises the errors that it answers."""

    def __init__(self, address: str, model_package: str = "") -> None:
        self._address, self._model_package = address, model_package
        self._sockets: dict[tuple[int, int], _socket.socket] = {}  # by process and thread
        self._noted: set[tuple[str, str]] = set()
        self._handlers: dict[str, Callable[..., None]] = {}

    def start(self, kernel_observes: bool) -> None:
        self._kernel_observes = kernel_observes
        self._handlers = {
            "exec": lambda code: self._on_code(getattr(code, "co_filename", "")),
            "import": lambda _, file, *rest: self._on_code(file or ""),
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.system": lambda line: self._on_command("sh", [line]),
            "subprocess.Popen": self._on_command,
        }
        self._watch_signals()
        if not kernel_observes:
            self._handlers.update(self._file_handlers())
            # pandas and pyarrow pass their paths through this, and then read in compiled code.
            os.path.expanduser = _wrapped(self._expanduser, os.path.expanduser)
        os.stat = _wrapped(self._stat, os.stat)
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.add(os.stat)
        os.environ.__class__ = self._watched_environment()
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._audit)

    def ask(self, kind: str, *names: str, descriptor: int | None = None) -> int:
        """Tell the observer, and return its answer: an error's number, or 0 to go on."""
        key, message = (
            (os.getpid(), _thread.get_ident()),
            os.fsencode("\0".join([kind, *names])) + END,
        )
        rights = [
            (_socket.SOL_SOCKET, _socket.SCM_RIGHTS, (descriptor or 0).to_bytes(4, sys.byteorder))
        ]
        try:
            self._sockets[key].sendmsg([message], rights if descriptor else [])
        except (KeyError, OSError):  # the first message, or the run has closed every descriptor
            if key in self._sockets:
                self._sockets[key].detach()
            self._sockets[key] = _socket.socket(_socket.AF_UNIX)
            self._sockets[key].connect(self._address)
            self._sockets[key].sendmsg([message], rights if descriptor else [])
        return self._sockets[key].recv(1)[0]

    def report(self, kind: str, *paths: Any) -> None:
        """Report an access to a file, where the kernel does not."""
        try:
            names = [os.path.join(os.getcwd(), os.fsdecode(path)) for path in paths]  # noqa: PTH109, PTH118
        except (TypeError, OSError):
            return  # a descriptor, or no path at all
        if kind == SYMLINK:
            names[0] = os.fsdecode(paths[0])
        is_known = kind in (LOOK, READ, LIST) and _is_library(names[0])
        if not is_known and "\0" not in names[0] and (error := self.ask(kind, *names)):
            raise OSError(error, os.strerror(error), paths[-1])

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> None:
        """Look for a module by its file's name, as a listing would not say which one was meant."""
        if name.partition(".")[0] not in getattr(sys, "stdlib_module_names", ()):
            for folder in path or sys.path:
                if isinstance(folder, str) and not _is_library(f"{folder}/"):
                    start = f"{folder or '.'}/{name.rpartition('.')[2]}"
                    any(os.path.exists(start + suffix) for suffix in _MODULE_SUFFIXES)  # noqa: PTH110
                    sys.path_importer_cache.pop(folder, None)  # it may just have been supplied

    def _file_handlers(self) -> dict[str, Callable[..., None]]:
        return {
            "open": lambda path, _, flags: self.report(opening(flags), path),
            "os.mkdir": lambda path, *_: self.report(MKDIR, path),
            "os.remove": lambda path, folder: self.report(REMOVE, path if folder < 0 else None),
            "os.rename": lambda source, target, *_: self.report(RENAME, source, target),
            "os.symlink": lambda target, link, _: self.report(SYMLINK, target, link),
            "sqlite3.connect": lambda path: self.report(READ, path),
            "ctypes.dlopen": lambda path: self.report(READ, path),
            "socket.connect": self._on_connect,
        }

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in self._handlers:
            self._handlers[event](*arguments)

    def _note(self, kind: str, name: str) -> None:
        if (kind, name) not in self._noted:
            self._noted.add((kind, name))
            self.ask(kind, name)

    def _stat(self, stat: Callable[..., Any], path: Any, **options: Any) -> Any:
        if not self._kernel_observes and options.get("dir_fd") is None:
            self.report(LOOK, path)
        while True:  # a signal can interrupt the wait for the observer
            with suppress(InterruptedError):
                return stat(path, **options)

    def _expanduser(self, expand: Callable[..., Any], path: Any) -> Any:
        expanded = expand(path)
        if _module(sys._getframe(1)).startswith(("pandas", "polars", "pyarrow")):
            self.report(READ, expanded)
        return expanded

    def _on_code(self, file: str) -> None:
        for folder in _LIBRARY_FOLDERS:
            root, found, within = file.rpartition(folder)
            if found:  # once for each package
                self._note(CODE, root + folder + within.partition("/")[0])
        if "/trainables/" in file:
            self._note(CODE, file)

    def _on_connect(self, _: Any, address: Any) -> None:
        if type(address) is tuple:  # and not the observer's
            self.ask(CONNECT, str(address[0]))

    def _on_listing(self, path: Any) -> None:
        is_import = _module(sys._getframe(2)).startswith(
            ("importlib", "_frozen_importlib", "pkg_resources")
        )
        if self._kernel_observes and is_import:
            os.access(IMPORT_LISTING, os.F_OK)
        elif not (self._kernel_observes or is_import):
            self.report(LIST, "." if path is None else path)

    def _on_command(self, program: Any, arguments: Any, *_: Any) -> None:
        words = [os.fsdecode(word) for word in [program, *arguments] if word]
        for name in NAMED_VARIABLE.findall(" ".join(words)):
            self._note(VARIABLE, name)
        if not self._kernel_observes:
            self._note(DETACH, "")
            for word in words:
                if word.startswith("/") and os.path.isfile(word):  # noqa: PTH113
                    self.report(READ, word)

    def _watched_environment(self) -> Any:
        tracer = self

        class Environment(type(os.environ)):  # type: ignore[misc]
            """Takes each variable that is read by its name, and guesses at those read in bulk."""

            _copier: tuple[int, int] | None = None  # the instruction that reads every value

            def __iter__(self) -> Any:
                asker = _asker(sys._getframe(1))
                Environment._copier = id(asker.f_code), asker.f_lasti
                if tracer._is_users_code(asker):
                    for prefix in _upper_case_texts(asker):
                        tracer._note(VARIABLES, prefix)
                return super().__iter__()

            def __getitem__(self, name: str) -> Any:
                asker = _asker(sys._getframe(1))
                is_in_bulk = self._copier == (id(asker.f_code), asker.f_lasti)
                is_in_bulk |= sys._getframe(1).f_code.co_name == "__iter__"
                if isinstance(name, str) and not is_in_bulk and tracer._is_users_code(asker):
                    tracer._note(VARIABLE, name)
                return super().__getitem__(name)

            def keys(self) -> Any:
                self.__iter__()
                return super().keys()

        return Environment

    def _is_users_code(self, frame: FrameType) -> bool:
        file, package = frame.f_code.co_filename, _module(frame).partition(".")[0]
        if file.startswith("<"):  # as for a function that was typed at a prompt
            return package == "__main__"
        return package == self._model_package or not (_is_library(file) or package == "trainables")

    def _watch_signals(self) -> None:
        """Report a SIGTERM that the run handles, and keep frequent signals from failing a call.

        A call that waits for the observer would otherwise end with EINTR, which few programs expect
        of `open`. A single alarm must still be able to end a blocking read.
        """
        import signal

        handle, get_handler, set_timer = signal.signal, signal.getsignal, signal.setitimer
        frequent = {signal.SIGCHLD}
        of_timer = {
            signal.ITIMER_REAL: signal.SIGALRM,
            signal.ITIMER_VIRTUAL: signal.SIGVTALRM,
            signal.ITIMER_PROF: signal.SIGPROF,
        }

        def report_first(handler: Any, *given: Any) -> None:
            self.ask(TOLD_TO_STOP, str(os.getpid()))
            handler(*given)

        def users(handler: Any) -> Any:
            return handler.args[0] if getattr(handler, "func", None) is report_first else handler

        def set_handler(number: Any, handler: Any) -> Any:
            is_watched = number == signal.SIGTERM and callable(handler)
            before = handle(number, partial(report_first, handler) if is_watched else handler)
            if number in frequent and self._kernel_observes:
                signal.siginterrupt(number, False)
            return users(before)

        def start_timer(which: int, seconds: float, interval: float = 0) -> Any:
            (frequent.add if interval else frequent.discard)(of_timer[which])
            signal.siginterrupt(of_timer[which], not (interval and self._kernel_observes))
            return set_timer(which, seconds, interval)

        signal.signal, signal.setitimer = set_handler, start_timer  # type: ignore[assignment]
        signal.getsignal = lambda number: users(get_handler(number))  # type: ignore[assignment]


def _is_library(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or any(name in path for name in _LIBRARY_FOLDERS)


def _wrapped(wrapper: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """A partial does not become a method where a class holds it, as a function would."""
    return update_wrapper(partial(wrapper, function), function)


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "?"))


def _asker(frame: FrameType) -> FrameType:
    """Find the frame that wants to know, behind the standard library's helpers and our own."""
    while frame.f_back and frame.f_code.co_name in (*_GO_BETWEENS, "keys", "copy"):
        if _module(frame) not in ("os", "posixpath", "collections.abc", __name__):
            break
        frame = frame.f_back
    return frame


def _upper_case_texts(frame: FrameType) -> set[str]:
    """List the texts such as "APP_" in a frame's module, by which it may pick variables."""

    def constants(value: Any) -> Iterator[Any]:
        code = getattr(value, "__code__", None) if type(value) is type(constants) else value
        if isinstance(code, CodeType):
            for inner in code.co_consts:
                yield from constants(inner)
        else:
            yield value

    values = [frame.f_code, *frame.f_locals.values(), *frame.f_globals.values()]
    texts = (one for value in values for one in constants(value) if type(one) is str)
    return {text for text in texts if re.fullmatch(r"[A-Z][A-Z\d_]+", text)}


if __name__ == "sitecustomize" and SOCKET_VARIABLE in os.environ and hasattr(sys, "addaudithook"):
    Tracer(os.environ[SOCKET_VARIABLE]).start(KERNEL_VARIABLE in os.environ)
