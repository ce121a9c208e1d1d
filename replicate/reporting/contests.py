"""A search's candidates, grouped by the contest for one winner that they took part in."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from replicate.planning.search_space import CANDIDATE_COLUMNS, Search, Space
from replicate.verdicts.results import Results


@dataclass(frozen=True, eq=False)
class ContestRows:
    """The rows of candidates.parquet that belong to one contest."""

    label: str  # empty if the search has no other
    space: Space
    candidates: pd.DataFrame

    def point(self, row: dict[Any, Any]) -> dict[str, Any]:
        """Read a candidate's values. Another contest's nulls have made its integers floats."""
        point = {}
        for name, dimension in self.space.items():
            value = None if pd.isna(row[name]) else row[name]
            is_whole = all(type(end) is int for end in dimension.extremes if end is not None)
            point[name] = int(value) if is_whole and isinstance(value, float) else value
        return point

    def best_so_far(self, search: Search) -> "pd.Series[float]":
        scores = self.candidates.set_index("candidate")["candidate_score"].astype(float)
        return (scores.cummax() if search.goal == "maximize" else scores.cummin()).ffill()

    def ranked(self, search: Search) -> pd.DataFrame:
        """Order the judged candidates: the complete by score, the stopped, and then the rest."""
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
        return judged.loc[order.index]


def contests_of(results: Results, search: Search) -> list[ContestRows]:
    candidates, searched = results.candidates, results.header.study.searched
    if "stopped_at" not in candidates:  # as in the folders of 0.1.0
        candidates = candidates.assign(stopped_at=float("nan"))
    keys = [str(name) for name in candidates if name not in (*CANDIDATE_COLUMNS, *searched)]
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
        parts = [value if key == "variant" else f"{key}={value}" for key, value in shared.items()]
        contests.append(ContestRows(",".join(map(str, parts)), space, rivals))
    return contests
