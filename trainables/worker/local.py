"""A worker's process on the engine's own machine, which needs no Ray."""

import os
import platform
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from trainables.worker.worker import Worker


def serve(connection: Connection) -> None:
    """Take a `WorkerSetup`, and then answer each `Assignment` with reports until it is done."""
    worker = Worker(connection.recv(), platform.node())
    with suppress(EOFError):
        while True:
            worker.start(connection.recv())
            is_done = False
            while not is_done:
                events, is_done = worker.report()
                connection.send((events, is_done))
    worker.close()


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    serve(Connection(int(sys.argv[1])))
    os._exit(0)
