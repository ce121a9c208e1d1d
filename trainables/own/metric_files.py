"""Reads metrics from the files that training libraries write, and from printed dicts."""

import ast
import csv
import io
import json
import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

from trainables.own.numbers import THOUSANDS
from trainables.values import flattened

Row = dict[str, Any]  # numbers by name, and perhaps a `step`

STEP_NAMES = ("step", "global_step", "_step", "timestep", "timesteps", "iteration", "iter", "epoch")
SPLIT_NAMES = ("split", "phase", "stage", "subset")  # whose text, such as "val", goes before names
# The last word of a metric's name, by which a dict of results differs from one of settings.
METRIC_WORD = re.compile(
    r"(^|[\W_])(loss|acc|accuracy|f1|score|err|error|reward|return|auc|auroc|precision|recall|r?mse|"
    r"mae|r2|ppl|perplexity|bleu|rouge\w*|m?iou|map|nll|elbo|wer|cer|dice|correlation)([\W_]*\d+)?$",
    re.I,
)
SETTINGS_FILE = re.compile(r"conf|args|params|options|settings|vocab|token|index", re.I)
MAX_JSON_BYTES = 32 * 2**20  # a larger one is data, unless `metrics_from` names it
NO_METRICS = ("hp_metric", "total_flos")  # Lightning's placeholder, and the Trainer's bookkeeping
# The forms that are tried without being named, in this order.
FORMS: dict[str, Callable[[str], object]] = {
    "trainer_state.json": lambda name: name == "trainer_state.json",
    "metrics.csv": lambda name: name == "metrics.csv",
    "TensorBoard's event files": lambda name: "tfevents" in name,
    "JSON lines": lambda name: (
        name.endswith((".jsonl", ".ndjson")) and not SETTINGS_FILE.search(name)
    ),
    "JSON": lambda name: name.endswith(".json") and not SETTINGS_FILE.search(name),
}


def form_of(path: str) -> str | None:
    name = PurePosixPath(path).name
    return next((form for form, is_it in FORMS.items() if is_it(name)), None)


def read_rows(path: str, content: bytes) -> list[Row]:
    """Read a file in the form that its name tells."""
    name = PurePosixPath(path).name
    if "tfevents" in name:
        return list(_event_rows(content))
    text = content.decode("utf-8-sig", errors="replace")
    if name.endswith((".csv", ".tsv")):
        with suppress(csv.Error):
            return as_rows(_table_records(text))
        return []
    with suppress(ValueError):
        return as_rows(_records(json.loads(text)))
    return as_rows(filter(None, map(parse_dict, text.splitlines())))


def as_rows(records: Iterable[Mapping[Any, Any]]) -> list[Row]:
    """Keep the numbers, and name the column that counts steps `step`."""
    rows = [_numbers(record) for record in records]
    names = {name for row in rows for name in row}
    if counter := next((name for name in STEP_NAMES if name in names), None):
        for row in rows:
            if counter in row:
                row["step"] = row.pop(counter)
    return [row for row in rows if row.keys() - {"step"}]


def are_results(rows: Sequence[Row]) -> bool:
    """Tell results from settings and data: by a metric's name, or by several numbered steps."""
    names = {name for row in rows for name in row}
    return any(map(METRIC_WORD.search, names)) or len({row.get("step") for row in rows}) > 1


def parse_dict(text: str) -> dict[Any, Any] | None:
    """Read JSON, or a dict as Python prints it, with values such as np.float64(0.9) and nan."""
    with suppress(ValueError):
        return found if isinstance(found := json.loads(text), dict) else None
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        found = _literal(ast.parse(text.strip(), mode="eval").body)
        return found if isinstance(found, dict) else None
    return None


def _literal(node: ast.expr | None) -> Any:
    match node:
        case ast.Dict(keys, values):
            return {
                str(_literal(key)): _literal(value) for key, value in zip(keys, values, strict=True)
            }
        case ast.Call(_, [first, *_]):
            return _literal(first)
        case ast.UnaryOp(ast.USub(), operand) if isinstance(
            value := _literal(operand), int | float
        ):
            return -value
        case ast.Name("nan" | "inf" as name):
            return float(name)
        case ast.Constant(value):
            return value
    return None


def _numbers(record: Mapping[Any, Any]) -> Row:
    """Text counts if it is a number, as in a CSV file and in what the Trainer prints."""
    row = {}
    for name, value in flattened(record).items():
        if isinstance(value, int | float | str) and not isinstance(value, bool) and name:
            with suppress(ValueError, OverflowError):
                is_grouped = isinstance(value, str) and THOUSANDS.fullmatch(value)
                row[str(name)] = float(str(value).replace(",", "") if is_grouped else value)
    split = next((one for name in SPLIT_NAMES if isinstance(one := record.get(name), str)), "")
    prefix = f"{split}/" if split.isalpha() else ""
    return {
        name if name in STEP_NAMES else prefix + name: value
        for name, value in row.items()
        if name not in NO_METRICS
    }


def _table_records(text: str) -> Iterator[dict[str, str]]:
    """Leave out a row with more cells than the header, as they may lie in the wrong columns."""
    delimiter = "\t" if "\t" in text.partition("\n")[0] else ","
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    names = [name.strip() for name in next(lines, [])]
    for cells in lines:
        if not any(cells[len(names) :]):
            yield dict(zip(names, map(str.strip, cells), strict=False))


def _records(document: Any) -> list[Mapping[Any, Any]]:
    """Take one dict, a list of them, the Trainer's history, or a list for each metric."""
    if isinstance(document, list):
        return [record for record in document if isinstance(record, dict)]
    if not isinstance(document, dict):
        return []
    if "log_history" in document:
        return _records(document["log_history"])
    lists = {name: cells for name, cells in document.items() if isinstance(cells, list)}
    length = max(map(len, lists.values()), default=0)
    steps = [
        {name: cells[at] for name, cells in lists.items() if at < len(cells)}
        for at in range(length)
    ]
    return [*steps, {name: value for name, value in document.items() if name not in lists}]


def _event_rows(content: bytes) -> Iterator[Row]:
    """A record is its length, a checksum, an `Event`, and another checksum."""
    from google.protobuf.message import DecodeError
    from tensorboardX.proto.event_pb2 import Event

    start = 0
    while start + 12 <= len(content):
        end = start + 12 + int.from_bytes(content[start : start + 8], "little")
        if end + 4 > len(content):
            return
        try:
            event = Event.FromString(content[start + 12 : end])
        except DecodeError:
            return
        scalars = {
            one.tag: _scalar(one) for one in event.summary.value if one.tag not in NO_METRICS
        }
        if row := {tag: value for tag, value in scalars.items() if value is not None}:
            yield row | {"step": event.step}
        start = end + 4


def _scalar(value: Any) -> float | None:
    if value.HasField("simple_value"):
        return float(value.simple_value)
    tensor = value.tensor
    if len(cells := [*tensor.float_val, *tensor.double_val]) == 1:
        return float(cells[0])
    is_one_float = tensor.dtype == 1 and len(tensor.tensor_content) == 4
    return float(struct.unpack("<f", tensor.tensor_content)[0]) if is_one_float else None
