"""Has Linux report the file accesses of a process and its descendants, through seccomp.

The kernel pauses a process at each call below until the observer has answered. That needs Linux 5.5
and no privilege. The filter is inherited, and takes their rights from setuid programs.
"""

import ctypes
import errno
import fcntl
import os
import platform
import socket
import struct
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from trainables.reads import tracing as kinds
from trainables.reads.accesses import Accesses

OPEN, OPEN_HOW = "open", "open how"  # whose flags say the kind
Operand = tuple[int | None, int | None]  # the positions of a folder's descriptor and of a path


class Call(NamedTuple):
    """A system call that is reported."""

    x86_64: int | None
    aarch64: int | None
    kind: str
    operands: Sequence[Operand] = ()
    flags: int | None = None  # the position of flags that may make it a call on a descriptor


PLAIN, AT = [(None, 0)], [(0, 1)]
CALLS = (
    Call(2, None, OPEN, PLAIN),
    Call(257, 56, OPEN, AT),
    Call(437, 437, OPEN_HOW, AT),
    Call(85, None, kinds.CREATE, PLAIN),  # creat
    Call(4, None, kinds.LOOK, PLAIN),  # stat
    Call(6, None, kinds.LOOK, PLAIN),  # lstat
    Call(262, 79, kinds.LOOK, AT, flags=3),  # newfstatat
    Call(332, 291, kinds.LOOK, AT, flags=2),  # statx
    Call(137, 43, kinds.LOOK, PLAIN),  # statfs
    Call(21, None, kinds.LOOK, PLAIN),  # access
    Call(269, 48, kinds.LOOK, AT),  # faccessat
    Call(439, 439, kinds.LOOK, AT),  # faccessat2
    Call(89, None, kinds.LOOK, PLAIN),  # readlink
    Call(267, 78, kinds.LOOK, AT),  # readlinkat
    Call(80, 49, kinds.LOOK, PLAIN),  # chdir
    Call(78, None, kinds.LIST, [(0, None)]),  # getdents
    Call(217, 61, kinds.LIST, [(0, None)]),  # getdents64
    Call(59, 221, kinds.EXECUTE, PLAIN),
    Call(322, 281, kinds.EXECUTE, AT),
    Call(83, None, kinds.MKDIR, PLAIN),
    Call(258, 34, kinds.MKDIR, AT),
    Call(84, None, kinds.REMOVE, PLAIN),  # rmdir
    Call(87, None, kinds.REMOVE, PLAIN),  # unlink
    Call(263, 35, kinds.REMOVE, AT),
    Call(82, None, kinds.RENAME, [(None, 0), (None, 1)]),
    Call(264, 38, kinds.RENAME, [(0, 1), (2, 3)]),
    Call(316, 276, kinds.RENAME, [(0, 1), (2, 3)]),
    Call(86, None, kinds.LINK, [(None, 0), (None, 1)]),
    Call(265, 37, kinds.LINK, [(0, 1), (2, 3)]),
    Call(88, None, kinds.SYMLINK, [(None, 0), (None, 1)]),
    Call(266, 36, kinds.SYMLINK, [(None, 0), (1, 2)]),
    Call(76, 45, kinds.APPEND, PLAIN),  # truncate
    Call(90, None, kinds.APPEND, PLAIN),  # chmod
    Call(268, 53, kinds.APPEND, AT),
    Call(280, 88, kinds.APPEND, AT),  # utimensat
    Call(42, 203, kinds.CONNECT),
    Call(112, 157, kinds.DETACH),  # setsid
)
ARCHITECTURES = {
    "x86_64": (0xC000003E, 317),
    "aarch64": (0xC00000B7, 277),
}  # id, and seccomp's call
IO_URING_SETUP = 425  # which opens files unseen. Libraries do without it where it is refused

LOAD, IF_EQUAL, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, NOTIFY, FAIL_WITH = 0x7FFF0000, 0x7FC00000, 0x00050000
PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER = 38, 1
SPEC_ALLOW, NEW_LISTENER, WAIT_KILLABLE = 4, 8, 32
RECEIVE, ANSWER, IS_VALID, SET_FLAGS = 0xC0502100, 0xC0182101, 0x80082102, 0x40082104
GO_ON, WAKE_ON_THIS_CORE = 1, 1
AT_FDCWD, AT_EMPTY_PATH = -100, 0x1000
NOTIFICATION, RESPONSE = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
PAGE_BYTES = 4096

MACHINE = platform.machine()
_calls = {getattr(call, MACHINE, None): call for call in CALLS}
_calls.pop(None, None)


def install_filter() -> int | None:
    """Return the descriptor that gets this thread's calls from now on, or None if none can."""
    release = tuple(int(part) for part in platform.release().split(".")[:2] if part.isdigit())
    if sys.platform != "linux" or MACHINE not in ARCHITECTURES or release < (5, 5):
        return None
    architecture, seccomp = ARCHITECTURES[MACHINE]
    rules = [
        (LOAD, 0, 0, 4),
        (IF_EQUAL, 1, 0, architecture),
        (RETURN, 0, 0, ALLOW),
        (LOAD, 0, 0, 0),
    ]
    for number, call in _calls.items():
        body = [(RETURN, 0, 0, NOTIFY)]
        if call.flags is not None:  # as glibc's fstat is
            test = [(LOAD, 0, 0, 16 + 8 * call.flags), (IF_ANY_BIT, 0, 1, AT_EMPTY_PATH)]
            body = [*test, (RETURN, 0, 0, ALLOW), *body]
        rules += [(IF_EQUAL, 0, len(body), number or 0), *body]
    rules += [(IF_EQUAL, 0, 1, IO_URING_SETUP), (RETURN, 0, 0, FAIL_WITH | errno.ENOSYS)]
    rules.append((RETURN, 0, 0, ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
    program, libc = struct.pack("HP", len(rules), ctypes.addressof(code)), ctypes.CDLL(None)
    libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    for flags in (WAIT_KILLABLE, 0):  # the first needs Linux 5.19
        listener = libc.syscall(
            seccomp, SET_MODE_FILTER, flags | SPEC_ALLOW | NEW_LISTENER, program
        )
        if listener >= 0:
            return int(listener)
    return None


def can_read(pid: int, address: int) -> bool:
    """Whether this process may read that one's memory, where its calls' paths are."""
    with suppress(OSError, AttributeError):
        return bool(_Memory().read(pid, address, 1))
    return False


class _Memory:
    """Reads other processes' memory."""

    def __init__(self) -> None:
        self._call = ctypes.PyDLL(None, use_errno=True).process_vm_readv  # which keeps the GIL
        self._buffer = ctypes.create_string_buffer(PAGE_BYTES)
        self._here = (ctypes.c_size_t * 2)(ctypes.addressof(self._buffer), PAGE_BYTES)
        self._there = (ctypes.c_size_t * 2)()
        self._one, self._none = ctypes.c_ulong(1), ctypes.c_ulong(0)

    def read(self, thread: int, address: int, size: int) -> bytes:
        self._there[:] = [address, size]
        count = self._call(thread, self._here, self._one, self._there, self._one, self._none)
        if count < 0:
            raise OSError(ctypes.get_errno(), "process_vm_readv")
        return ctypes.string_at(self._buffer, count)

    def text(self, thread: int, address: int) -> str:
        """Read page by page, as the next one may not be mapped."""
        text, end, _ = self.read(thread, address, PAGE_BYTES - address % PAGE_BYTES).partition(
            b"\0"
        )
        if not end:
            text += self.read(thread, address + len(text), PAGE_BYTES).partition(b"\0")[0]
        return os.fsdecode(text)


class Listener:
    """Takes the paused calls, and lets each go on or fail."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._memory = descriptor, _Memory()
        self._importing: dict[int, int] = {}  # by thread, the calls until its listing counts again
        with suppress(OSError):  # Linux 6.6
            fcntl.ioctl(descriptor, SET_FLAGS, WAKE_ON_THIS_CORE)

    def fileno(self) -> int:
        return self.descriptor

    def close(self) -> None:
        os.close(self.descriptor)

    def answer_one(self, accesses: Accesses) -> None:
        buffer, error = bytearray(NOTIFICATION.size), 0
        try:
            fcntl.ioctl(self.descriptor, RECEIVE, buffer)
        except FileNotFoundError:  # a signal has interrupted the call
            return
        ticket, thread, _, number, _, _, *arguments = NOTIFICATION.unpack(buffer)
        try:
            if access := self._decode(thread, _calls[number], arguments):
                error = accesses.handle(*access, thread=thread)
        except PermissionError:
            with suppress(OSError):  # or it has just ended
                fcntl.ioctl(self.descriptor, IS_VALID, struct.pack("Q", ticket))
                accesses.fail(
                    "The run started a program whose reads cannot be seen. Set observe = false."
                )
        try:
            response = RESPONSE.pack(ticket, 0, -error, 0 if error else GO_ON)
            fcntl.ioctl(self.descriptor, ANSWER, response)
        except FileNotFoundError:  # the thread has been killed
            return

    def _decode(self, thread: int, call: Call, arguments: list[int]) -> tuple[str, ...] | None:
        kind = call.kind
        try:
            if kind == kinds.CONNECT:
                return kind, _host(self._memory.read(thread, arguments[1], 24))
            paths = [self._path(thread, arguments, operand) for operand in call.operands]
            if kind == kinds.SYMLINK:  # whose target is relative to the link
                paths[0] = self._memory.text(thread, arguments[0])
            elif kind in (OPEN, OPEN_HOW):
                flags = arguments[(call.operands[0][1] or 0) + 1]
                flags = (
                    int.from_bytes(self._memory.read(thread, flags, 8), sys.byteorder)
                    if kind == OPEN_HOW
                    else flags
                )
                kind = kinds.opening(flags)
        except PermissionError:
            raise
        except (OSError, OverflowError):  # the thread has ended, or the call is about to fail
            return None
        if paths == [kinds.IMPORT_LISTING]:
            self._importing[thread] = 2  # this one's `open`, and the call after its listing
            return None
        if thread in self._importing:
            if kind == kinds.LIST:
                return None
            self._importing[thread] -= 1
            if not self._importing[thread]:
                del self._importing[thread]
        return (kind, *paths) if all(paths) else None

    def _path(self, thread: int, arguments: list[int], operand: Operand) -> str:
        folder, position = operand
        path = "." if position is None else self._memory.text(thread, arguments[position])
        if not path or path.startswith("/"):
            return path
        descriptor = AT_FDCWD if folder is None else ctypes.c_int(arguments[folder]).value
        start = "cwd" if descriptor == AT_FDCWD else f"fd/{descriptor}"
        return f"{os.readlink(f'/proc/{thread}/{start}')}/{path}"  # noqa: PTH115


def _host(address: bytes) -> str:
    family = int.from_bytes(address[:2], sys.byteorder)
    if family == socket.AF_INET:
        return socket.inet_ntop(family, address[4:8])
    return socket.inet_ntop(family, address[8:24]) if family == socket.AF_INET6 else ""
