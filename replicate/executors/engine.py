"""The engine: the driver's child process, which starts or joins Ray and runs Tune.

It gets the options, answers with the `Hardware`, and then answers each `Batch` with lists of
events. None, in either direction, ends the exchange.
"""

import os
import shlex
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

from replicate.executors import cleanup
from replicate.executors.base import ExecutorError
from replicate.executors.hardware import Hardware, object_store_bytes
from trainables.errors import InputError
from trainables.worker.messages import Failure


def main(connection: Connection) -> None:
    watcher = threading.Thread(target=_clean_up_after_driver, args=(Path.cwd(),))
    watcher.start()
    try:
        _serve(connection)
    except (InputError, ExecutorError) as error:
        connection.send([Failure(error)])
    except BaseException:
        traceback.print_exc()
    finally:
        connection.close()
        watcher.join()


def _serve(connection: Connection) -> None:
    options, hardware, environment = connection.recv()
    if hardware:
        _start_private_ray(hardware)
    else:
        from replicate.executors.cluster import cluster_hardware

        _join_cluster(options.address)
        hardware = cluster_hardware(options, connection.send)
    from replicate.executors.trials import run_batches

    connection.send(hardware)
    run_batches(connection, options, environment)
    connection.send(None)


def _start_private_ray(hardware: Hardware) -> None:
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(hardware.card_ids)
    import ray

    python = shlex.quote(sys.executable)
    ray.init(
        "local",
        num_cpus=hardware.cpus,
        num_gpus=hardware.gpus,
        object_store_memory=object_store_bytes(),
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=os.environ["RAY_TMPDIR"],
        # Ray hands this to a shell, where a space in the path would start no worker.
        runtime_env=None if python == sys.executable else {"py_executable": python},
    )


def _join_cluster(address: str) -> None:
    import ray

    try:
        ray.init(address, log_to_driver=False)
    except (ConnectionError, RuntimeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"cannot join the Ray cluster at {address}: {cause}") from error


def _clean_up_after_driver(folder: Path) -> None:
    """End all workers when the input closes, as it does when the driver has had enough, or dies."""
    os.read(sys.stdin.fileno(), 1)
    # exec stops the other threads, which could be starting more of them.
    os.execv(sys.executable, [sys.executable, "-P", cleanup.__file__, str(folder)])
