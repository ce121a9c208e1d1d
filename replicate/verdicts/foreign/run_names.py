"""Reads parameters and seeds that a table lacks from the names of its runs or files."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from replicate.verdicts.foreign import column_names
from replicate.verdicts.foreign.cells import as_text
from replicate.verdicts.foreign.layout import Layout
from trainables.errors import InputError, plural

REST = "label"  # the column for what is left of a name
NUMBER = r"\d*\.?\d+(?:e[-+]?\d+)?"
WORD_START = r"(?<![^\W_])"
SEED = re.compile(r"(?<![^\W\d_])seed[=_ -]?(\d+)", re.I)
LAST_NUMBER = re.compile(r"(?:^|[_ /-]|run|rep|trial)(\d+)(?=\D*$)", re.I)


def find_column(table: pd.DataFrame, names: Sequence[str]) -> str | None:
    """Return the first of these columns that the table has, as the table spells it."""
    spellings = {column_names.without_prefix(column): column for column in table.columns}
    return next((spellings[name] for name in names if name in spellings), None)


def with_values_from_names(table: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, list[str]]:
    """Return the table with those columns, and a note on any runs whose names lack a value."""
    if not (column := find_column(table, column_names.RUN_NAMES)):
        return table, []
    names, has_parameters = as_text(table[column]), False
    rests = {name: name for name in names.unique()}
    for parameter, values in layout.parameters.items():
        if parameter in table:
            continue
        found = {name: _find_value(rest, parameter, values) for name, rest in rests.items()}
        matches = {name: match for name, match in found.items() if match}
        if matches:
            texts = {name: value for name, (value, _) in matches.items()}
            rests = {name: rest for name, (_, rest) in matches.items()}
            table, has_parameters = table.assign(**{parameter: names.map(texts)}), True

    seeds = {name: match[1] for name in rests if (match := SEED.search(name))}
    has_seeds = "seed" not in table and len(seeds) == len(rests)
    if has_seeds:
        table = table.assign(seed=names.map(seeds))
    if has_parameters and REST not in (*layout.ignored, *table.columns):
        # A last number is a run's own if the numbers count up, unlike widths or rates.
        numbers = {int(match[1]) for rest in rests.values() if (match := LAST_NUMBER.search(rest))}
        is_counter = bool(numbers) and max(numbers) - min(numbers) < 2 * len(numbers)
        counter = LAST_NUMBER if is_counter and not seeds else SEED
        words = {
            name: re.findall(r"(?:[^\W_]|\.)+", counter.sub("", rest))
            for name, rest in rests.items()
        }
        table = table.assign(
            **{REST: names.map({key: "_".join(one) for key, one in words.items()})}
        )

    is_known = names.isin(rests.keys()).to_numpy()
    if is_known.all():
        return table, []
    others = names[~is_known].unique()
    note = f"left out {plural(len(others), 'name')} that no claim selects, such as {others[0]}"
    return table[is_known], [note]


def _find_value(name: str, parameter: str, values: Sequence[Any]) -> tuple[str, str] | None:
    """Find `lr=0.1`, `lr0.1`, or a text that a claim names. Return it, and the name without it."""
    key, found = WORD_START + re.escape(parameter), {}
    for text in sorted({one for one in values if isinstance(one, str)}, key=len, reverse=True):
        end = r"(?![^\W_])" if text[-1:].isdigit() else r"(?![^\W\d_])"
        rest, count = re.subn(WORD_START + re.escape(text) + end, " ", name, flags=re.I)
        if count:
            found[text], name = rest, rest
    if len(found) > 1:
        raise InputError(f"a name has both {' and '.join(found)}, so its {parameter} is ambiguous.")
    if found:
        return next(iter(found.items()))
    for pattern in (rf"{key}[=_ -]?({NUMBER})", rf"{key}=([^/,_ ]+)"):
        if match := re.search(pattern, name, re.I):
            return match[1], name.replace(match[0], " ")
    return None
