"""The environment that keeps an embedded Ray private and quiet."""

import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from trainables.own.locations import import_path
from trainables.processes import THREAD_POOLS

# Ray adds up to 66 bytes to its folder for sockets, whose paths end at 103 bytes on macOS.
MAX_TEMPORARY_ROOT = 24


def temporary_root() -> str:
    usual = tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) <= MAX_TEMPORARY_ROOT else "/tmp"


def engine_environment(
    inherited: Mapping[str, str], folder: Path, is_private: bool
) -> dict[str, str]:
    environment = {
        **inherited,
        **dict.fromkeys(THREAD_POOLS, "1"),
        "PYTHONPATH": import_path(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
        # The store is the only memory, so Tune keeps no logs or snapshots.
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
        # Set anew for each batch. Adding a variable then could crash Ray's threads in `getenv`.
        "TUNE_MAX_PENDING_TRIALS_PG": "auto",
    }
    if not is_private:
        return environment

    # A Ray head asks the cloud metadata addresses which cloud it is on, whatever the usage
    # settings say, unless its home folder holds this file.
    home = folder / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return environment | {
        "HOME": str(home),
        "RAY_TMPDIR": str(folder),
        "TMPDIR": str(folder),  # workers are killed, and cannot remove their own
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: listen on loopback alone
        # Tune's workers have variables of their own, so none started ahead would be used.
        "RAY_enable_worker_prestart": "0",
        "RAY_prestart_worker_first_driver": "0",
        "RAY_worker_niceness": "0",  # as the local workers have
        "RAY_AUTH_MODE": "token",  # loopback is open to the machine's other users
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
