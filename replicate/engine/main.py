"""The engine's process: takes a job from the driver, and sends back each event."""

import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from replicate.engine import cleanup
from replicate.engine.messages import EngineError, Failure, Reply
from trainables.errors import InputError
from trainables.own.code_copy import load_class


def main(connection: Connection, folder: Path) -> None:
    watcher = threading.Thread(target=_clean_up_after_driver, args=(folder,))
    watcher.start()
    one_at_a_time = threading.Lock()

    def send(reply: Reply) -> None:
        with one_at_a_time:
            connection.send(reply)

    try:
        from replicate.engine.session import serve  # slow: the watcher must be up first

        if code := connection.recv():
            load_class(code, within=folder)
        serve(connection.recv(), connection.recv, folder, send)
    except (InputError, EngineError) as error:
        send(Failure(error))
    except BaseException:
        traceback.print_exc()
    finally:
        connection.close()
        watcher.join()


def _clean_up_after_driver(folder: Path) -> None:
    """End all workers when the input closes, as it does when the driver has had enough, or dies."""
    os.read(sys.stdin.fileno(), 1)
    # exec stops the other threads, which could be starting more of them.
    os.execv(sys.executable, [sys.executable, "-P", cleanup.__file__, str(folder)])


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    main(Connection(int(sys.argv[1])), Path(sys.argv[2]))
