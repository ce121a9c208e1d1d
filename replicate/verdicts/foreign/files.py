"""Reads one or several files of results as one table."""

import csv
import io
import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import yaml

from replicate.verdicts.foreign.column_names import without_prefix
from replicate.verdicts.foreign.layout import Layout
from trainables.errors import InputError
from trainables.files import read_text
from trainables.values import flattened

LINES_SEARCHED_FOR_HEADER = 30
LIGHTNING_LOG, LIGHTNING_PARAMETERS = "metrics.csv", "hparams.yaml"
ONE_NUMBER = re.compile(r'\s*"?([-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?|nan|-?inf)"?\s*', re.I)


def list_files(paths: Sequence[Path]) -> list[Path]:
    """Put a folder's Lightning logs in its place. Any other folder is a Parquet data set."""
    files: dict[Path, Path] = {}
    for path in paths:
        logs = sorted(path.rglob(LIGHTNING_LOG)) if path.is_dir() else []
        files |= {file.resolve(): file for file in logs or [path]}
    return list(files.values())


def read_files(files: Sequence[Path], layout: Layout) -> pd.DataFrame:
    """Of several files, a column `file` has the part of each path that tells it from the others."""
    if len(files) == 1:
        return _read_file(files[0], layout)
    common = os.path.commonpath([file.absolute() for file in files])
    tables: list[pd.DataFrame] = []
    for file in files:
        table, name = _read_file(file, layout), os.path.relpath(file.absolute(), common)
        if table.empty:
            raise InputError(f"{file} has no rows.")
        table = table.loc[:, ~table.columns.duplicated()]
        # The files may spell one column in different letter cases.
        earlier = {str(column).lower(): column for one in tables[:1] for column in one.columns}
        spelt = {one: earlier.get(str(one).lower(), one) for one in table.columns}
        table = table.rename(columns={old: new for old, new in spelt.items() if new not in table})
        if set(table.index.names) - {None, "line"}:
            table = table.reset_index()
        places = pd.Index(table.index.astype(str) + f" of {name}", name="line")
        tables.append(table.assign(file=str(Path(name).with_suffix(""))).set_axis(places))
    return pd.concat(tables)


def _read_file(path: Path, layout: Layout) -> pd.DataFrame:
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV.")
    if path.suffix.lower() in (".parquet", ".pq") or path.is_dir():
        try:
            return pd.read_parquet(path)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot read {path} as Parquet: {error}") from error

    text = read_text(path)
    if ONE_NUMBER.fullmatch(text.lstrip('" \r\n').partition("\n")[0]):
        table = _read_bare_numbers(path, text, layout)
    else:
        table = _read_csv(path, text, layout.expected)
    if path.name == LIGHTNING_LOG and path.with_name(LIGHTNING_PARAMETERS).is_file():
        parameters = _read_parameters(path.with_name(LIGHTNING_PARAMETERS))
        table = table.assign(**{f"params.{name}": value for name, value in parameters.items()})
    return table


def _read_bare_numbers(path: Path, text: str, layout: Layout) -> pd.DataFrame:
    if layout.metrics[1:]:
        metrics = " and ".join(layout.metrics)
        raise InputError(f"{path} has one number per line, but the claims name {metrics}.")
    cells = [line.strip('" \t\r') for line in text.strip().split("\n")]
    first = text[: text.index(text.strip())].count("\n") + 1
    return pd.DataFrame(
        {layout.metrics[0]: cells}, pd.RangeIndex(first, first + len(cells), name="line")
    )


def _read_csv(path: Path, text: str, expected: Collection[str]) -> pd.DataFrame:
    """Read every cell as text, with its line's number for an index.

    `expected` has names that the header may hold, which tell it from a title above it.
    """
    names = {name.lower() for name in expected}
    lines = text.split("\n", LINES_SEARCHED_FOR_HEADER)[:LINES_SEARCHED_FOR_HEADER]

    def fit(choice: tuple[int, str]) -> tuple[int, int]:
        cells = next(csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True), [])
        plain = [cell.strip().lower() for cell in cells]
        found = names & {*plain, *map(without_prefix, plain)}
        is_header = len(found) > 1 or not any(map(ONE_NUMBER.fullmatch, plain))
        return len(found) * is_header, len(cells) > 1

    try:
        start, separator = max(((n, mark) for n in range(len(lines)) for mark in ",;\t|"), key=fit)
        body = io.StringIO("\n" * start + text.split("\n", start)[-1].rstrip("\r\n"))
        table = pd.read_csv(
            body, sep=separator, header=None, skiprows=start, dtype=str, na_filter=False,
            skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"cannot read {path} as CSV: {str(error).strip()}") from error
    table = table.fillna("").apply(lambda column: column.str.strip())
    table = table.set_axis(table.iloc[0].tolist(), axis=1).iloc[1:]
    table.index = pd.Index(table.index + start + 1, name="line")
    # In a file of one column, an empty line is an empty cell.
    filled: pd.DataFrame = table[(table != "").any(axis=1) | (table.shape[1] == 1)]
    return filled


def _read_parameters(path: Path) -> dict[str, str]:
    try:  # this loader takes every value for text, and builds none of Python's objects
        content = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"cannot read {path} as YAML: {error}") from error
    found = flattened(content) if isinstance(content, dict) else {}
    return {name: str(value) for name, value in found.items()}
