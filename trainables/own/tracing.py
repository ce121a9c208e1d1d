"""Notes in a journal what a process and its children read and write.

This runs beside the user's code, so it only takes notes; `inputs` makes sense of them. The journal
is a file, which outlives a crash and which DataLoader workers and pools append to as well.
"""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import FrameType
from typing import Any

from trainables.own.locations import OUR_ROOT, is_copy, is_users, is_within, library_of

# The kinds of note, beside those that are kinds of input in `fingerprints`.
WRITE, OVERWRITE, NEW_FOLDER, PACKAGE, OUR_FILE = "write", "overwrite", "mkdir", "package", "ours"
NOT_COPIED = "not copied"  # looked for in the run's folder, and present only in the user's
JOURNAL_VARIABLE = "WORDLEARN_JOURNAL"
# For a Python that the run starts. It may be another one, which lacks this project.
SITECUSTOMIZE = f"""\
import os
try:
    from trainables.own.tracing import Tracer
    Tracer(os.environ["{JOURNAL_VARIABLE}"]).start()
except (ImportError, KeyError, SyntaxError):
    pass
"""
# Functions of the standard library that only pass a question on.
_GO_BETWEENS = {
    "get", "getenv", "__contains__", "setdefault", "expandvars",
    "stat", "exists", "isfile", "isdir", "is_file", "is_dir", "getsize",
}  # fmt: skip
TABLE_READERS = ("pandas", "polars", "pyarrow")
_stat, _expanduser = os.stat, os.path.expanduser


class Tracer:
    """Watches this process. Nothing within the journal's folder, which is the run's, is noted."""

    def __init__(self, journal: str, model_package: str = "") -> None:
        self._journal = os.open(journal, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        self._scratch = journal.rpartition("/")[0]
        self._model_package = model_package
        self.read_only = ""  # the folder of the run's data
        self._noted: Counter[tuple[str, str]] = Counter()
        self._copying: tuple[int, int] | None = None
        self._is_on = False
        self._handlers: dict[str, Callable[..., None]] = {
            "open": self._on_open,
            "exec": lambda code: self._on_code(getattr(code, "co_filename", "")),
            "import": lambda _, file, *rest: self._on_code(file or ""),
            "os.listdir": self._on_listing,
            "os.scandir": self._on_listing,
            "os.mkdir": lambda path, *_: self.note_path(NEW_FOLDER, path),
            "os.rename": lambda _, target, *rest: self.note_path(OVERWRITE, target),
            "sqlite3.connect": lambda path: self.note_path("seen", path),
            "ctypes.dlopen": lambda path: self.note_path("seen", path),
            "subprocess.Popen": self._on_command,
        }

    def start(self) -> None:
        """Hook what Python audits, and wrap three things that it does not."""
        self._is_on = True
        sys.addaudithook(self._audit)
        os.stat = self._watching(_stat)
        for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
            supported.add(os.stat)
        os.path.expanduser = self._watching(_expanduser)  # pandas and pyarrow pass paths through it
        self._plain_environment = type(os.environ)
        os.environ.__class__ = self._watched_environment()

    def stop(self) -> None:
        self._is_on = False
        os.stat, os.path.expanduser = _stat, _expanduser
        os.environ.__class__ = self._plain_environment
        os.close(self._journal)

    def note(self, kind: str, name: str, state: Any = None) -> None:
        self._noted[kind, name] += 1
        # A second overwrite tells a checkpoint from a download.
        if self._noted[kind, name] <= (2 if kind == OVERWRITE else 1):
            with suppress(OSError):  # the run has closed every descriptor
                os.write(self._journal, json.dumps([kind, name, state]).encode() + b"\n")

    def note_path(self, kind: str, given: Any) -> None:
        try:
            path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100
            if is_within(path, self._scratch):
                path = os.path.realpath(path)  # the run may have made a link to elsewhere
        except (TypeError, ValueError, OSError):
            return  # a descriptor, or no path at all
        if kind in (WRITE, OVERWRITE) and self.read_only and is_within(path, self.read_only):
            raise PermissionError(f"{given} is read-only, as other runs read it too")
        if kind in ("file", "seen", "listing") and is_copy(path) and not _state_of(path, "seen"):
            self.note(NOT_COPIED, path)
        is_data = self.read_only and is_within(path, self.read_only)
        if is_data or is_within(path, self._scratch) or not is_users(path):
            return
        if kind == OVERWRITE or not self._noted[kind, path]:
            self.note(kind, path, _state_of(path, kind))

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if self._is_on and event in self._handlers:
            self._handlers[event](*arguments)

    def _on_open(self, path: Any, _: str | None, flags: int) -> None:
        is_new = flags & (os.O_TRUNC | os.O_EXCL)
        if not (is_new or flags & os.O_WRONLY or _is_asked_by("tokenize", "importlib._bootstrap")):
            self.note_path("file", path)
        if flags & (os.O_WRONLY | os.O_RDWR):
            self.note_path(OVERWRITE if is_new else WRITE, path)

    def _on_code(self, file: str) -> None:
        if not file or file.startswith("<") or is_copy(file):
            return
        if is_within(file, f"{OUR_ROOT}/trainables"):
            self.note(OUR_FILE, file.removeprefix(f"{OUR_ROOT}/trainables/").partition("/")[0])
        elif package := library_of(file):
            self.note(PACKAGE, package)
        else:
            self.note_path("module", file)

    def _on_listing(self, path: Any) -> None:
        if not _is_asked_by("importlib", __name__):
            self.note_path("listing", "." if path is None else path)

    def _on_command(self, program: Any, arguments: Any, *_: Any) -> None:
        for word in [program, *arguments]:
            if isinstance(word, str | os.PathLike) and os.path.isabs(word):  # noqa: PTH117
                self.note_path("seen", word)

    def _watching(self, function: Callable[..., Any]) -> Any:
        @wraps(function)
        def watched(path: Any, **options: Any) -> Any:
            asker, result = _asker(sys._getframe(1)), None
            try:
                result = function(path, **options)
                return result
            finally:
                # A library's search for a file that is not there says nothing about the run.
                library = library_of(asker.f_code.co_filename) if result else None
                if isinstance(result, str) and library in TABLE_READERS:
                    self.note_path("named", result)  # it may be a folder, which they read whole
                elif library or self._is_users_code(asker):
                    self.note_path("seen", result if isinstance(result, str) else path)

        return watched

    def _watched_environment(self) -> Any:
        tracer = self

        class Copy(dict[str, str]):
            def __getitem__(self, name: str) -> str:
                if tracer._is_users_code(sys._getframe(1)):
                    tracer.note("variable", name)
                return super().__getitem__(name)

            def get(self, name: str, default: Any = None) -> Any:
                if tracer._is_users_code(sys._getframe(1)):
                    tracer.note("variable", name)
                return super().get(name, default)

            def __reduce__(self) -> Any:
                return dict, (dict(self),)

        class Environment(type(os.environ)):  # type: ignore[misc]
            def keys(self) -> Any:
                """Remember the instruction, as in `dict(os.environ)`, that will read every key."""
                frame = sys._getframe(1)
                tracer._copying = id(frame.f_code), frame.f_lasti
                return super().keys()

            def copy(self) -> Any:
                return Copy(super().copy())

            def __getitem__(self, name: str) -> Any:
                asker = _asker(sys._getframe(1))
                is_copying = tracer._copying == (id(asker.f_code), asker.f_lasti)
                if isinstance(name, str) and not is_copying and tracer._is_users_code(asker):
                    tracer.note("variable", name)
                return super().__getitem__(name)

        return Environment

    def _is_users_code(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        if is_copy(file) or _module(frame).partition(".")[0] == self._model_package:
            return True
        if file.startswith("<"):  # as for a function that was typed at a prompt
            return _module(frame) == "__main__"
        return is_users(file)


def _state_of(path: str, kind: str) -> Any:
    """Return a folder's names, or a file's stamp, as the run is about to find it."""
    try:
        if kind == "listing":
            return os.listdir(path)  # noqa: PTH208
        found = _stat(path)
    except (OSError, ValueError):
        return None
    return [found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__", "?"))


def _asker(frame: FrameType) -> FrameType:
    """Find the frame that wants to know, behind the standard library's helpers."""
    while frame.f_back and frame.f_code.co_name in _GO_BETWEENS:
        if _module(frame).partition(".")[0] not in sys.stdlib_module_names:
            break
        frame = frame.f_back
    return frame


def _is_asked_by(*modules: str) -> bool:
    """Whether the audited call came from one of these, as when Python itself looks for code."""
    frame = sys._getframe(2).f_back  # past the handler and the hook
    return frame is not None and _module(frame).startswith(modules)
