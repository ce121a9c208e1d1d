"""Reads a table of results that was made elsewhere, and the numbers in it."""

import csv
import io
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from trainables.errors import InputError
from trainables.files import read_text

LINES_SEARCHED_FOR_HEADER = 30
NO_VALUE = ("", "na", "n/a", "#n/a", "null", "none", "-")


def read_table(path: Path, expected: Collection[str]) -> pd.DataFrame:
    """Read Parquet, or CSV as text with its line numbers for an index.

    `expected` has names that the header may hold, which tell it from a title above it.
    """
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{path} is a workbook. Save its sheet as CSV.")
    if path.suffix.lower() in (".parquet", ".pq") or path.is_dir():
        try:
            return pd.read_parquet(path)
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"cannot read {path} as Parquet: {error}") from error

    text, names = read_text(path), {name.lower() for name in expected}
    lines = text.split("\n", LINES_SEARCHED_FOR_HEADER)[:LINES_SEARCHED_FOR_HEADER]

    def fit(choice: tuple[int, str]) -> tuple[int, bool]:
        cells = next(csv.reader([lines[choice[0]]], delimiter=choice[1], skipinitialspace=True), [])
        found = len(names & {cell.strip().lower() for cell in cells})
        return found, len(cells) > 1

    try:
        start, separator = max(((n, mark) for n in range(len(lines)) for mark in ",;\t|"), key=fit)
        body = io.StringIO("\n" * start + text.split("\n", start)[-1])
        table = pd.read_csv(
            body, sep=separator, header=None, skiprows=start, dtype=str, na_filter=False,
            skip_blank_lines=False, skipinitialspace=True,
        )  # fmt: skip
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"cannot read {path} as CSV: {str(error).strip()}") from error
    table = table.fillna("").apply(lambda column: column.str.strip())
    table = table.set_axis(table.iloc[0].tolist(), axis=1).iloc[1:]
    table.index = pd.Index(table.index + start + 1, name="line")
    filled: pd.DataFrame = table[(table != "").any(axis=1)]
    return filled


def as_numbers(column: "pd.Series[Any]") -> "pd.Series[float]":
    """Convert a column, in which a comma or a point may be the decimal mark, but not both."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = as_text(column).str.lower().str.replace("\N{MINUS SIGN}", "-")
    text = text.replace({"true": "1", "false": "0"}).mask(text.isin(NO_VALUE), "nan")
    has_comma = text.str.contains(",", regex=False)
    if has_comma.any():
        if text.str.contains(".", regex=False).any():
            raise bad_cell(column, has_comma, "beside decimal points, so its comma is ambiguous")
        is_grouped = text[has_comma].str.fullmatch(r"-?[1-9]\d{0,2},\d{3}")
        if is_grouped.all() and (pd.to_numeric(text[~has_comma], errors="coerce") >= 100).any():
            raise bad_cell(column, has_comma, "whose comma may be a thousands separator")
        text = text.str.replace(",", ".")
    try:
        return text.astype(float)
    except ValueError:
        is_bad = np.isnan(pd.to_numeric(text, errors="coerce")) & (text != "nan")
        raise bad_cell(column, is_bad, "which is not a plain number") from None


def as_text(column: "pd.Series[Any]") -> "pd.Series[str]":
    return column.astype(str).fillna("").str.strip().str.normalize("NFC")


def bad_cell(column: "pd.Series[Any]", is_bad: Any, reason: str) -> InputError:
    first = column[is_bad].iloc[:1]
    place = f"{column.index.name or 'row'} {first.index[0]}"
    return InputError(f"{place}: {column.name} is {first.iloc[0]!r}, {reason}.")
