"""Reads the numbers and the text in a table's cells, and names a cell that it cannot read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from trainables.errors import InputError

NO_VALUE = ("", "na", "n/a", "#n/a", "null", "none", "-")
SUMMARIES = ("mean", "average", "avg", "median", "sd", "std", "stdev", "sem", "total", "sum")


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
    return InputError(f"{place}: {column.name or 'a cell'} is {first.iloc[0]!r}, {reason}.")


def is_filled(column: "pd.Series[Any]") -> "pd.Series[bool]":
    if pd.api.types.is_numeric_dtype(column):
        return column.notna()
    return ~as_text(column).str.lower().isin([*NO_VALUE, "nan"])


def loosely_as_numbers(column: "pd.Series[Any]") -> "pd.Series[float]":
    """Convert a column that no claim names, with NaN for whatever is no number."""
    return pd.to_numeric(as_text(column).str.replace(",", "."), errors="coerce").astype(float)


def as_parameter(column: "pd.Series[Any]", named: Sequence[Any]) -> "pd.Series[Any]":
    """Give a column the type of the values that the claims name in it."""
    if named and all(isinstance(value, bool) for value in named):
        return _complete(column, as_numbers(column)).astype(bool)
    if named and not any(isinstance(value, str) for value in named):
        return as_complete_numbers(column)
    text = as_text(column)
    if any(not isinstance(value, str) for value in named):
        raise InputError(
            f"the claims name both text and numbers for {column.name}. Quote them all."
        )
    spellings = text.drop_duplicates()
    if (is_twin := spellings.str.lower().duplicated()).any():
        raise bad_cell(spellings, is_twin, "but has other capitals above")
    return text


def as_labels(column: "pd.Series[Any]") -> "pd.Series[Any]":
    text = as_text(column)
    _complete(column, text.mask(text == ""))
    refuse_summaries(column)
    numbers = pd.to_numeric(text, errors="coerce")
    if numbers.notna().all() and (has_fraction := numbers % 1 != 0).any():
        raise bad_cell(column, has_fraction, "which is a measurement or a setting, and no label")
    is_whole = numbers.notna().all() and numbers.abs().max() < 2**53
    return numbers.astype(int) if is_whole else text


def _complete(column: "pd.Series[Any]", values: "pd.Series[Any]") -> "pd.Series[Any]":
    if values.isna().any():
        raise bad_cell(column, values.isna(), "but every row needs a value there")
    return values


def as_complete_numbers(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Convert a column that must have a number in every row, to integers if they all are."""
    numbers = _complete(column, as_numbers(column))
    return numbers.astype(int) if ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all() else numbers


def refuse_summaries(column: "pd.Series[Any]") -> None:
    if (is_summary := as_text(column).str.lower().isin(SUMMARIES)).any():
        raise bad_cell(column, is_summary, "which looks like a summary of runs. Remove that row")
