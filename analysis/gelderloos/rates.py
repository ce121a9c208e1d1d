"""Ranks learning rates, on validation data alone."""

import pandas as pd

SCORES = ["validation_comprehension", "validation_production"]
RULE = (
    "A run scores the mean of its best validation accuracy in comprehension and in production; a "
    "diverged run scores 0. A rate scores the mean over its runs. Only the conditions and seeds "
    "that every rate has finished count."
)


def comparable_runs(runs: pd.DataFrame, n_rates: int) -> pd.DataFrame:
    """With diverged runs at 0, so that no rate gains by a seed's absence."""
    judged = runs[runs["status"] != "failed"]
    rates_done = judged.groupby(["selection", "seed"])["lr"].transform("nunique")
    common = judged[rates_done == n_rates]
    return common.assign(**{score: common[score].fillna(0) for score in SCORES})


def rank_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Best first, from `comparable_runs`; of equal rates, the lower."""
    scored = runs.assign(score=runs[SCORES].mean(axis=1), diverged=runs["status"] == "diverged")
    ranking = scored.groupby("lr").agg(
        score=("score", "mean"),
        comprehension=(SCORES[0], "mean"),
        production=(SCORES[1], "mean"),
        runs=("score", "size"),
        diverged=("diverged", "sum"),
    )
    return ranking.sort_values("score", ascending=False, kind="stable").reset_index()


def build_rows(ranking: pd.DataFrame) -> list[list[str]]:
    return [["Rate", "Score", "Comprehension", "Production", "Runs", "Diverged"]] + [
        [f"{rate:g}", *(f"{value:.3f}" for value in scores), f"{runs:g}", f"{diverged:g}"]
        for rate, *scores, runs, diverged in ranking.to_numpy()
    ]
