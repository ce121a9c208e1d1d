"""A search's candidates, grouped by the conditions for which they were tried."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from replicate.planning.search_space import CANDIDATE_COLUMNS, Search, Space
from replicate.verdicts.results import Results


@dataclass(frozen=True, eq=False)
class ContestRows:
    """The rows of candidates.parquet of one contest, in all its repeats."""

    shared: dict[str, Any]  # the values that set it apart; none if the search has no other
    space: Space
    candidates: pd.DataFrame

    @property
    def label(self) -> str:
        return name_condition(self.shared)

    def point(self, row: dict[Any, Any]) -> dict[str, Any]:
        """Read a candidate's values. Another contest's nulls have made its integers floats."""
        point = {}
        for name, dimension in self.space.items():
            value = None if pd.isna(row[name]) else row[name]
            is_whole = all(type(end) is int for end in dimension.extremes if end is not None)
            point[name] = int(value) if is_whole and isinstance(value, float) else value
        return point

    def best_so_far(self, search: Search) -> pd.DataFrame:
        """Give a row for each number of candidates, and a column for each repeat."""
        by_repeat = self.candidates.set_index(["candidate", "search_repeat"])["candidate_score"]
        scores = by_repeat.astype(float).unstack()
        assert isinstance(scores, pd.DataFrame)
        return (scores.cummax() if search.goal == "maximize" else scores.cummin()).ffill()

    def ranked(self, search: Search) -> pd.DataFrame:
        """Order the judged candidates: the complete by score, the stopped, and then the rest.

        Repeats have different seeds, so their candidates go by their places within their own.
        """
        judged = self.candidates[self.candidates["candidate_state"] != "pending"]
        is_stopped = judged["candidate_state"] == "stopped"
        keys = pd.DataFrame(
            {
                "score": search.sign * judged["candidate_score"],
                "reached": judged["stopped_at"].fillna(float("inf")).where(is_stopped),
                "first_look": search.sign * judged["first_look"].where(is_stopped),
            }
        )
        order = keys.sort_values(["score", "reached", "first_look"], ascending=False)
        ordered = judged.loc[order.index]
        return ordered.iloc[ordered.groupby("search_repeat").cumcount().argsort(kind="stable")]


def name_condition(values: dict[str, Any]) -> str:
    return ",".join(str(one) if key == "variant" else f"{key}={one}" for key, one in values.items())


def contests_of(results: Results, search: Search) -> list[ContestRows]:
    candidates, searched = results.candidates, results.header.study.searched
    added_since = {"stopped_at": float("nan"), "search_repeat": 0}  # formats 1 and 2
    candidates = candidates.assign(**{k: v for k, v in added_since.items() if k not in candidates})
    keys = [
        str(name)
        for name in candidates
        if name not in (*CANDIDATE_COLUMNS, *added_since, *searched)
    ]
    groups = candidates.groupby(keys, dropna=False, sort=False) if keys else [((), candidates)]
    contests = []
    for values, rivals in groups:
        shared = {key: value for key, value in zip(keys, values, strict=True) if pd.notna(value)}
        offered = search.space_of(str(shared.get("variant", "")))
        space = {
            name: dimension
            for name, dimension in offered.items()
            if name in rivals and rivals[name].notna().any()
        }
        contests.append(ContestRows(shared, space, rivals))
    return contests


def contests_behind(runs: pd.DataFrame, results: Results, search: Search) -> list[ContestRows]:
    """Find the contests whose winners any of these runs of the replication have."""
    return [
        contest
        for contest in (contests_of(results, search) if len(results.candidates) else ())
        if np.all([runs[name] == value for name, value in contest.shared.items()], axis=0).any()
    ]
