"""`replicate.log` and `replicate.log_items`, which report from anywhere inside a run."""

import json
import os
import threading
from collections.abc import Mapping
from typing import Any

from trainables.own.curve import Curve, checked_items

COMMAND_VARIABLE = "WORDLEARN_IN_COMMAND"
ITEMS_PREFIX = "replicate.log_items "  # of the lines in which a command prints its items
ITEMS_PER_LINE = 1000


# By process id, as a DataLoader's workers inherit this and must not report.
receivers: dict[int, Curve] = {}
_one_at_a_time = threading.Lock()


def log(metrics: Mapping[str, Any] | None = None, /, **named: Any) -> None:
    """Report metrics as the run's next step, or as the one that `step` names.

    Outside a run this does nothing, so a script that calls it still works on its own.
    """
    row = {**(metrics or {}), **named}
    if receiver := receivers.get(os.getpid()):
        with _one_at_a_time:
            receiver.add_step(row)
    elif COMMAND_VARIABLE in os.environ:
        print(f"\n{json.dumps(row, default=_as_json)}", flush=True)


def log_items(columns: Mapping[str, Any] | None = None, /, **named: Any) -> None:
    """Report the run's result for each test item, as `log_items(item=ids, accuracy=is_right)`.

    `item` has the ids, by which items pair across runs. Each other column has a number for each
    id, and backs the metric of its name, which is its mean. Further calls add items, and replace
    the results of ids that came before. Outside a run this only checks its arguments.
    """
    checked = checked_items({**(columns or {}), **named})
    if receiver := receivers.get(os.getpid()):
        with _one_at_a_time:
            receiver.add_items(checked)
    elif COMMAND_VARIABLE in os.environ:
        for start in range(0, len(checked["item"]), ITEMS_PER_LINE):
            some = {name: cells[start : start + ITEMS_PER_LINE] for name, cells in checked.items()}
            print(f"\n{ITEMS_PREFIX}{json.dumps(some)}", flush=True)


def _as_json(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else os.fspath(value)
