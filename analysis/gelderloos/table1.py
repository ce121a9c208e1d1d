"""Table 1 beside the published one, for a terminal, Markdown and LaTeX."""

import pandas as pd

from analysis.gelderloos import published

HEADER = ["Selection", "n", "Comprehension", "Paper", "Production", "Paper", "Isolated"]
CAPTION = (
    "Test accuracy at the best validation epoch: mean (SD) over n seeds; the paper has 20. "
    "Production is scored as the authors did, on the mixture of objects that the target word "
    "attends to; Isolated names the object alone. Baselines: a random object, and the most "
    "frequent training word."
)


def build_rows(runs: pd.DataFrame) -> list[list[str]]:
    """From the runs of one learning rate, diverged and failed ones included."""
    rows = [HEADER]
    for condition in dict.fromkeys([*published.CONDITIONS, *runs["selection"]]):
        selected = runs[runs["selection"] == condition]
        if selected.empty:
            continue
        finished = selected[selected["status"] == "ok"]
        n = f"{len(finished)}" + (f" of {len(selected)}" if len(finished) < len(selected) else "")
        row = [condition, n]
        for score, table in published.TABLE_1.items():
            row += [_ours(finished[score]), _cell(*table[condition]) if condition in table else "-"]
        rows.append([*row, _ours(finished["production_isolated"])])
    first = runs[runs["status"] == "ok"].iloc[0]
    baselines = [
        _cell(value)
        for score, papers in published.BASELINES.items()
        for value in (first[f"baseline_{score}"], papers)
    ]
    return [*rows, ["baseline", "", *baselines, _cell(first["baseline_production"])]]


def _ours(values: "pd.Series[float]") -> str:
    if values.empty:
        return "-"
    return _cell(values.mean(), values.std() if len(values) > 1 else None)


def _cell(mean: float, deviation: float | None = None) -> str:
    text = f"{mean:.4f}" + ("" if deviation is None else f" ({deviation:.4f})")
    return text.replace("0.", ".")
