"""Observes a process and its descendants, which run in a copy of a user's code."""

import os
import select
import shutil
import signal
import socket
import tempfile
import threading
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from trainables.own.code import Code
from trainables.own.code_copy import CodeCopy
from trainables.processes import Janitor
from trainables.reads import seccomp, tracing
from trainables.reads.accesses import Accesses
from trainables.reads.outside_files import Author
from trainables.reads.project_view import Inventory, ProjectView

CAN_READ, LISTEN = "can read", "listen"  # the messages by which a process hands over its filter
FOLDER_VARIABLE = "WORDLEARN_FOLDER"  # marks the processes of an observer, wherever they go
# `multiprocessing` adds 32 bytes to TMPDIR for a socket, whose path ends at 103 bytes on macOS.
MAX_SCRATCH_BYTES = 60


@dataclass(frozen=True)
class Surroundings:
    """What an observer needs to know of the command that its runs belong to."""

    uses_kernel: bool = True
    store: str = ""
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    snapshots: str = ""  # a folder that this machine's workers share
    inventory: Inventory = field(default_factory=dict)  # on a cluster
    never_supplied: Sequence[str] = ()  # patterns for the files that runs resume from


class Observer:
    """Owns a temporary folder, and answers from a thread the accesses of the processes in it.

    A process joins by `be_observed`, with `environment`. The kernel then reports its files where it
    can, and its Python reports the rest over a socket. If the observer dies, those calls fail, so
    no run goes on unseen.
    """

    def __init__(self, within: Path | None = None) -> None:
        self.scratch = self._short = Path(tempfile.mkdtemp("", "wl-", within)).resolve()
        link = Path(f"/tmp/wl-{uuid.uuid4().hex[:16]}")
        if len(os.fsencode(self.scratch)) > MAX_SCRATCH_BYTES:
            self._short = link
        self.address = str(self._short / "socket")
        self.janitor = Janitor(self.scratch, link, mark=f"{FOLDER_VARIABLE}={self.scratch}")
        if self._short == link:
            link.symlink_to(self.scratch)
        self._server = socket.socket(socket.AF_UNIX)
        self._server.bind(self.address)
        self._server.listen(socket.SOMAXCONN)
        self._stop, self._stopper = socket.socketpair()
        self.lock = threading.RLock()  # held while an access is answered
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()
        (self.scratch / "hooks").mkdir()
        shutil.copyfile(tracing.__file__, self.scratch / "hooks" / "sitecustomize.py")

    def environment(self, inherited: Mapping[str, str]) -> dict[str, str]:
        ours = (tracing.SOCKET_VARIABLE, tracing.KERNEL_VARIABLE)
        environment = {name: value for name, value in inherited.items() if name not in ours}
        temporary = self._short / "run" / "tmp"
        return environment | {"TMPDIR": str(temporary), FOLDER_VARIABLE: str(self.scratch)}

    def prepare(self, code: Code | None, script: str, around: Surroundings) -> CodeCopy | None:
        """Make the folder `run` anew, with a copy of the code for a process to import."""
        shutil.rmtree(self.scratch / "run", ignore_errors=True)
        (self.scratch / "run" / "tmp").mkdir(parents=True)
        if code is None:
            return None
        copy, snapshots = CodeCopy(code, self.scratch / "run"), around.snapshots
        copy.write()
        snapshots = snapshots or str(self.scratch / "snapshots")
        for path, content in code.earlier_sources.items():
            Path(snapshots + path).parent.mkdir(parents=True, exist_ok=True)
            Path(snapshots + path).write_bytes(content)
            Path(snapshots + path).chmod(0o755)
        view = ProjectView(
            str(copy.root),
            code.folder,
            snapshots,
            around.store,
            around.inventory,
            around.never_supplied,
        )
        author = Author(f"{code.folder}:{script}", code.digest, around.token)
        self.accesses = Accesses(view, str(copy.root), code.folder, str(self.scratch), author)
        self.accesses.run.links.update({str(self._short)} - {str(self.scratch)})
        return copy

    def end_strays(self, but: int) -> None:
        """Kill the processes that have left their run's group, as a daemon does."""
        mark = os.fsencode(f"{FOLDER_VARIABLE}={self.scratch}\0")
        for file in Path("/proc").glob("[0-9]*/environ"):
            with suppress(OSError):
                if (pid := int(file.parent.name)) != but and mark in file.read_bytes():
                    os.kill(pid, signal.SIGKILL)

    def close(self) -> None:
        self._stopper.close()
        self._thread.join()
        self.janitor.dismiss()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def _serve(self) -> None:
        waiting = select.poll()
        sources: dict[int, socket.socket | seccomp.Listener] = {}
        for one in (self._server, self._stop):
            sources[one.fileno()] = one
            waiting.register(one, select.POLLIN)
        try:
            while True:
                for descriptor, event in waiting.poll():
                    source = sources[descriptor]
                    new: socket.socket | seccomp.Listener | None = None
                    if source is self._stop:
                        return
                    if source is self._server:
                        new = self._server.accept()[0]
                    elif not event & select.POLLIN:
                        self._drop(sources.pop(descriptor), waiting)
                    elif isinstance(source, seccomp.Listener):
                        with self.lock:
                            source.answer_one(self.accesses)
                    else:
                        try:
                            new = self._answer(source)
                        except (EOFError, ConnectionError):
                            self._drop(sources.pop(descriptor), waiting)
                    if new:
                        sources[new.fileno()] = new
                        waiting.register(new, select.POLLIN)
        finally:
            for source in sources.values():
                source.close()

    def _drop(self, source: socket.socket | seccomp.Listener, waiting: "select.poll") -> None:
        waiting.unregister(source)
        source.close()

    def _answer(self, client: socket.socket) -> seccomp.Listener | None:
        message, descriptors, _, _ = socket.recv_fds(client, 2**16, 1)
        if not message:
            raise EOFError
        for one in message.split(tracing.END)[:-1]:  # a signal's handler may have added one
            kind, *names = os.fsdecode(one).split("\0")
            with self.lock:
                if kind == CAN_READ:
                    answer = int(seccomp.can_read(*map(int, names)))
                elif kind == LISTEN:
                    answer, self.accesses.kernel_observes = 0, True
                else:
                    answer = self.accesses.handle(kind, *names)
            client.send(bytes([answer]))
        return seccomp.Listener(descriptors[0]) if descriptors else None


def be_observed(scratch: Path, address: str, uses_kernel: bool, package: str) -> tracing.Tracer:
    """Have this process, and all that it starts, observed from now on."""
    tracer, listener = tracing.Tracer(address, package), None
    if uses_kernel and tracer.ask(CAN_READ, str(os.getpid()), str(id(tracer))):
        listener = seccomp.install_filter()
    if listener:
        tracer.ask(LISTEN, descriptor=listener)
        os.close(listener)
        os.environ[tracing.KERNEL_VARIABLE] = "1"
    os.environ[tracing.SOCKET_VARIABLE] = address
    paths = [str(scratch / "hooks"), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    tracer.start(kernel_observes=bool(listener))
    return tracer
