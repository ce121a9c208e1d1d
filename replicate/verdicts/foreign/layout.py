"""The columns that claims speak of, and finding them under the names that tools give them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from replicate.planning.claims import NOT_PARAMETERS, Claim, listed
from replicate.verdicts.foreign import column_names, status
from trainables.errors import InputError

OUR_COLUMNS = ("run_id", "seed", "status", "step")


@dataclass
class Layout:
    """What the claims and the options say of a table's columns."""

    parameters: dict[str, list[Any]]  # each with the values that the claims name
    metrics: list[str]
    seed: str | None = None
    step: str | None = None
    ignored: Sequence[str] = ()
    has_tasks: bool = False  # whether all claims speak of many data sets

    @classmethod
    def of(cls, claims: Sequence[Claim], by: Sequence[str], **columns: Any) -> "Layout":
        parameters: dict[str, list[Any]] = {name: [] for name in by}
        for claim in claims:
            for selector in claim.selectors.values():
                for name, values in selector.items():
                    parameters.setdefault(name, []).extend(listed(values))
            for name in [*claim.pooled, *filter(None, [claim.across])]:
                parameters.setdefault(name, [])
            if claim.over:
                parameters.setdefault(claim.over, []).append(claim.at)
        metrics = [name for claim in claims for name in claim.needed_metrics]
        parameters = {key: one for key, one in parameters.items() if key not in NOT_PARAMETERS}
        layout = cls(parameters, list(dict.fromkeys(metrics)), **columns)
        layout.has_tasks = all(claim.axis for claim in claims)
        if taken := {*parameters, *metrics} & {*OUR_COLUMNS, layout.seed, layout.step}:
            raise InputError(
                f"a claim cannot select by {min(taken)}, or measure it. Rename the column."
            )
        if layout.seed and column_names.counts_steps(layout.seed):
            raise InputError(
                f"{layout.seed} counts steps, and the steps of one run are no seeds. Use --step "
                f"{layout.seed}. With one run per method there is no verdict."
            )
        return layout

    @property
    def expected(self) -> list[str]:
        """The names that a header may hold. With one column per method, those are values."""
        values = [str(value) for values in self.parameters.values() for value in values]
        return [self.seed or "seed", self.step or "step", *self.parameters, *self.metrics, *values]


def with_our_names(table: pd.DataFrame, layout: Layout) -> tuple[pd.DataFrame, dict[str, str]]:
    """Spell the columns as the claims do, and drop those that they ignore.

    Two columns become `seed` and `step`, and what the table called those is returned too.
    """
    ignored = {_find(name, list(table.columns)) for name in layout.ignored}
    table = table.iloc[:, [position not in ignored for position in range(table.shape[1])]]
    columns = list(table.columns)
    names = (*status.COLUMNS, *layout.parameters, *layout.metrics)
    found = {name: _find(name, columns) for name in names}
    for ours, given in (("seed", layout.seed), ("step", layout.step)):
        found[ours] = _find(given or ours, columns)
        if given and found[ours] is None:
            raise InputError(f"the table has no column {given}. It has: {list_columns(table)}.")

    free = {name: n for n, name in enumerate(columns) if n not in found.values()}
    seeds = [name for name in free if column_names.is_a(column_names.SEEDS, name)]
    if found["seed"] is None and len(seeds) == 1:
        found["seed"] = free[seeds[0]]
    steps = [name for name in free if column_names.counts_steps(name)]
    steps.sort(key=lambda name: "step" not in name.lower())  # which counts finer than epochs
    steps += [name for name in free if column_names.is_a(column_names.ITERATIONS, name)]
    if found["step"] is None and not any(map(column_names.dates_a_run, columns)):
        found["step"] = next(
            (free[one] for one in steps if _varies(table.iloc[:, free[one]])), None
        )

    renamed = [f"{name} (unused)" if name in ("seed", "step") else name for name in columns]
    for ours, position in found.items():
        if position is not None:
            renamed[position] = ours
    table = table.set_axis(renamed, axis=1)
    theirs = {ours: columns[n] for ours in ("seed", "step") if (n := found[ours]) is not None}
    return table.loc[:, ~table.columns.duplicated()], theirs


def _varies(column: "pd.Series[Any]") -> bool:
    return column.nunique() > 1


def _find(name: str, columns: Sequence[str]) -> int | None:
    """Match a name exactly, or else in any letter case, or else behind a tool's prefix."""
    spellings = (str, name), (str.lower, name.lower()), (column_names.without_prefix, name.lower())
    for spell, wanted in spellings:
        matches = [n for n, column in enumerate(columns) if spell(column) == wanted]
        if matches[1:]:
            both = " and ".join(columns[position] for position in matches)
            raise InputError(f"the table has the column {name} twice, as {both}.")
        if matches:
            return matches[0]
    return None


def list_columns(table: pd.DataFrame, most: int = 40) -> str:
    names = [re.sub(r" \(unused\)$", "", str(name)) for name in table.columns]
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
