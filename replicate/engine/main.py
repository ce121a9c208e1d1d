"""The engine's process: takes a job from the driver, and sends back each outcome."""

import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from replicate.engine import cleanup
from replicate.engine.environment import REAL_HOME


def main(connection: Connection, folder: Path) -> None:
    watcher = threading.Thread(target=_clean_up_after_driver, args=(folder,))
    watcher.start()
    try:
        _serve(connection, folder)
    except BaseException:
        traceback.print_exc()
    finally:
        connection.close()
        watcher.join()


def _serve(connection: Connection, folder: Path) -> None:
    import ray

    from replicate.engine.tuning import run_packs

    job = connection.recv()
    data, info = job.model.load_data(Path(job.data.path) if job.data.path else None)
    if info != job.data:
        raise RuntimeError(f"{job.data.path} changed after the study was planned")
    if job.resources.address:
        ray.init(job.resources.address, log_to_driver=False)
        worker_environment = {}
    else:
        ray.init(
            "local",
            num_cpus=job.resources.cpus,
            num_gpus=0,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=str(folder),
        )
        worker_environment = {"HOME": os.environ[REAL_HOME]}
    run_packs(job, data, worker_environment, folder / "tune", connection.send)


def _clean_up_after_driver(folder: Path) -> None:
    """The driver ends this process itself, unless it is killed first."""
    os.read(sys.stdin.fileno(), 1)
    # exec stops the other threads, which could be starting more of Ray.
    os.execv(sys.executable, [sys.executable, "-P", cleanup.__file__, str(folder)])


if __name__ == "__main__":
    os.set_inheritable(int(sys.argv[1]), False)
    main(Connection(int(sys.argv[1])), Path(sys.argv[2]))
