"""Brings the shapes in which tools export results into one: a row per run, or per run and step."""

import re
from typing import Any

import pandas as pd
import yaml

from replicate.verdicts.foreign import column_names
from replicate.verdicts.foreign.cells import as_text
from replicate.verdicts.foreign.layout import Layout
from trainables.errors import InputError
from trainables.values import flattened

CHART_COLUMN = re.compile(r"(?P<run>.+) - (?P<metric>.+?)")


def from_export(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Unpack a W&B chart, the dicts of W&B's API, or MLflow's rows of a key and a value."""
    table = table.rename(columns=lambda name: str(name).strip())
    if any(name.endswith("__MIN") and CHART_COLUMN.fullmatch(name) for name in table.columns):
        return _from_chart(table)
    if {"config", "summary"} <= set(table.columns):
        return _from_dicts(table)
    for key in {"key", "metric"} & set(table.columns) if "value" in table else ():
        is_wanted = as_text(table[key]).isin(layout.metrics)
        if is_wanted.any() and "value" not in layout.metrics:
            return _from_keys_and_values(table, key, is_wanted.to_numpy())
    return table


def _from_keys_and_values(table: pd.DataFrame, key: str, is_wanted: Any) -> pd.DataFrame:
    """Keep the rows of the claims' metrics, and one row of each run that has none of them."""
    of_run = table.drop(columns=[key, "value"]).apply(as_text).reset_index(drop=True)
    kinds = (column_names.STEPS, column_names.BOOKKEEPING)
    names = [
        one for one in of_run.columns if not any(column_names.is_a(kind, one) for kind in kinds)
    ]
    runs = of_run.assign(**{key: 0}).groupby([key, *names]).ngroup()
    is_kept = is_wanted | ~(runs.isin(runs[is_wanted]) | runs.duplicated(keep="last")).to_numpy()
    rows, wanted = table[is_kept], table[key][is_wanted].unique()
    metrics = {name: rows["value"].where(rows[key] == name) for name in wanted}
    return pd.DataFrame(rows.drop(columns=[key, "value"]).assign(**metrics))


def _from_chart(table: pd.DataFrame) -> pd.DataFrame:
    """A chart has its x axis first, and then a column for each run and metric, with its range."""
    runs: dict[str, dict[str, pd.Series[str]]] = {}
    for name in table.columns[1:]:
        match = CHART_COLUMN.fullmatch(name)
        if not match or name.endswith(("__MIN", "__MAX", " - _step")):
            continue
        if table[[name]].shape[1] > 1:
            raise InputError(f"the chart has several runs called {match['run']}. Rename them.")
        lowest, highest = (
            as_text(table.get(name + end, table[name])) for end in ("__MIN", "__MAX")
        )
        if ": " in match["run"] and not lowest.equals(highest):
            raise InputError(
                f"the chart's line {match['run']!r} is the mean of a group of runs. Turn its "
                "grouping off and export it again, or export the table of runs."
            )
        runs.setdefault(match["run"], {})[match["metric"]] = as_text(table[name])
    parts = []
    for run, metrics in runs.items():
        was_logged = (pd.DataFrame(metrics) != "").any(axis=1).to_numpy(copy=True)
        was_logged[0] |= not was_logged.any()  # a run without a value is still a run
        columns = {"step": table.iloc[:, 0], "name": run, **metrics}
        parts.append(pd.DataFrame(columns)[was_logged])
    return pd.concat(parts)


def _from_dicts(table: pd.DataFrame) -> pd.DataFrame:
    def parsed(cell: Any) -> dict[str, Any]:
        try:  # a printed dict is YAML, even with a nan in it
            content = yaml.load(cell, yaml.BaseLoader) if isinstance(cell, str) else cell
        except yaml.YAMLError as error:
            raise InputError(f"cannot read the dict {cell:.60}") from error
        return flattened(content) if isinstance(content, dict) else {"": cell}

    for name in ("config", "summary"):
        keys = pd.DataFrame(map(parsed, table[name]), table.index).add_prefix(f"{name}.")
        steps = [
            key for key in keys.columns if name == "summary" and column_names.counts_steps(key)
        ]
        table = pd.concat([table.drop(columns=name), keys.drop(columns=steps)], axis=1)
    return table


def from_column_per_method(table: pd.DataFrame, layout: Layout) -> pd.DataFrame:
    """Stack the columns that are named after a parameter's values. An empty cell stays a run."""
    columns = {name.lower(): name for name in table.columns}
    for name, values in layout.parameters.items():
        methods = {columns[key]: one for one in values if (key := str(one).lower()) in columns}
        if name in table or not methods:
            continue
        if layout.metrics[1:]:
            raise InputError(
                f"the table has one column per {name}, and so holds one metric, but the claims "
                f"name {' and '.join(layout.metrics)}."
            )
        shared = table.drop(columns=list(methods))
        return pd.concat(
            shared.assign(**{name: value, layout.metrics[0]: table[column]})
            for column, value in methods.items()
        )
    return table
