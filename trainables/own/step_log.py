"""`replicate.log`, which reports a step from anywhere inside a run."""

import json
import os
import threading
from collections.abc import Callable, Mapping
from typing import Any

COMMAND_VARIABLE = "WORDLEARN_IN_COMMAND"

# By process id, as a DataLoader's workers inherit this and must not report.
receivers: dict[int, Callable[[Mapping[str, Any]], None]] = {}
_one_at_a_time = threading.Lock()


def log(metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
    """Report metrics as the run's next step, or as the one that `step` names.

    Outside a run this does nothing, so a script that calls it still works on its own.
    """
    row = {**(metrics or {}), **named}
    if receive := receivers.get(os.getpid()):
        with _one_at_a_time:
            receive(row)
    elif COMMAND_VARIABLE in os.environ:
        print(f"\n{json.dumps(row, default=_as_json)}", flush=True)


def _as_json(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else os.fspath(value)
