"""A search's tables: the candidates, the parameters that mattered, and each winner."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from replicate.planning.search_space import Dimension, Search
from replicate.reporting.outputs import Outputs
from replicate.reporting.text_tables import number_format
from replicate.verdicts.contests import ContestRows, name_condition
from replicate.verdicts.results import Results, as_label
from replicate.verdicts.scores import Criterion, Scores
from trainables.curve_scores import describe_average, is_average
from trainables.errors import plural

WINNERS = "Winners of the search"
BEST_MODELS = "Best models by validation"
MAX_CANDIDATES_IN_TERMINAL = 24
MAX_CONTESTS_WITH_IMPORTANCES = 12
MIN_CANDIDATES_FOR_IMPORTANCES = 8
EDGE_OF_A_RANGE = 0.03


def describe_score(search: Search) -> str:
    step = " at its best step" if search.step == "best" else ""
    if is_average(search.step):
        step = f" as {describe_average(search.step)}"
    return (
        f"A score is the mean of {' and '.join(search.metrics)}{step} over "
        f"{plural(search.seeds, 'seed')} that the replication does not use; {search.goal}d."
    )


def add_candidates(contests: Sequence[ContestRows], search: Search, outputs: Outputs) -> None:
    everyone = pd.concat([contest.candidates for contest in contests])
    names = list(dict.fromkeys(name for contest in contests for name in contest.space))
    titles = {"first_look": "first look"} if search.early_stopping else {}
    titles["candidate_score"] = "score"
    styles = {key: number_format(everyone[key].astype(float)) for key in titles}
    rows = [["for", "repeat", "#", *names, *titles.values(), ""]]
    for contest in contests:
        for row in contest.candidates.to_dict("records"):
            point = contest.point(row)
            values = [str(point.get(name, "-")) for name in names]
            scores = ["-" if pd.isna(row[key]) else f"{row[key]:{styles[key]}}" for key in titles]
            state = "winner" if row["is_winner"] else row["candidate_state"]
            if pd.notna(row["stopped_at"]):
                state += f" at step {row['stopped_at']:g}"
            rows.append([*_owner(contest, row), str(row["candidate"]), *values, *scores, state])
    caption = describe_score(search)
    caption += " A candidate with a run that diverged, timed out or failed twice loses."
    if search.early_stopping:
        caption += " One that fell below the median so far got no further runs."
    is_short = len(everyone) <= MAX_CANDIDATES_IN_TERMINAL
    outputs.table("Search", _without_empty_labels(rows), caption, in_terminal=is_short)


def add_importances(contests: Sequence[ContestRows], search: Search, outputs: Outputs) -> None:
    rows = [["for", "parameter", "importance", "range", "candidates"]]
    for contest in contests[:MAX_CONTESTS_WITH_IMPORTANCES]:
        ranked = contest.ranked(search)
        if len(contest.space) < 2 or len(ranked) < MIN_CANDIDATES_FOR_IMPORTANCES:
            continue
        from replicate.search.importance import importances  # which needs Optuna

        found = importances(contest.space, list(map(contest.point, ranked.to_dict("records"))))
        for name, (share, low, high) in sorted(found.items(), key=lambda item: -item[1].share):
            spread = f"{low:.0%} to {high:.0%}"
            rows.append([contest.label, name, f"{share:.0%}", spread, str(len(ranked))])
    if rows[1:]:
        caption = (
            "How far each parameter sets the best quarter of the candidates apart, by Optuna's "
            "PED-ANOVA. The range holds 90% of the results on resampled candidates. A few dozen "
            "candidates say little: where two ranges overlap, the order is open. The shares "
            "depend on the ranges that were searched, and ignore interactions."
        )
        if contests[MAX_CONTESTS_WITH_IMPORTANCES:]:
            caption += (
                f" Shown: the first {MAX_CONTESTS_WITH_IMPORTANCES} of {len(contests)} searches."
            )
        outputs.table("What mattered", _without_empty_labels(rows), caption, in_terminal=False)


def add_winners(contests: Sequence[ContestRows], results: Results, outputs: Outputs) -> None:
    study = results.header.study
    assert study.search
    style = number_format(results.candidates.query("is_winner")["candidate_score"])
    rows = [["for", "repeat", "settings", "score", "found as", ""]]
    for contest in contests:
        tried = contest.candidates["search_repeat"].value_counts()
        for row in contest.candidates.query("is_winner").to_dict("records"):
            point = contest.point(row)
            settings = ", ".join(f"{name} {value}" for name, value in point.items())
            edges = [name for name in point if _is_at_edge(point[name], contest.space[name])]
            remark = f"at the edge of its range: {', '.join(edges)}" if edges else ""
            if tried[row["search_repeat"]] < study.search.candidates:
                remark = "every point of the space was tried"
            found = f"{row['candidate']} of {tried[row['search_repeat']]}"
            score = f"{row['candidate_score']:{style}}"
            rows.append([*_owner(contest, row), settings, score, found, remark])
    if not rows[1:]:
        return
    if "variant" in results.candidates:
        untuned = [name for name in study.variants if name not in set(results.candidates.variant)]
        rows += [[name, "", "not tuned", "-", "-", ""] for name in untuned]
    caption = (
        f"{describe_score(study.search)} A winner's score flatters it, as it is the best of many. "
        "If it was found late, or lies at an edge, more candidates or a wider range may beat it."
    )
    if study.search.winner == "fitted":
        caption += " A winner is chosen by a fit to all scores, and may not have the best one."
    outputs.table(WINNERS, _without_empty_labels(rows), caption, name="winners")


def add_best_models(results: Results, search: Search, outputs: Outputs) -> None:
    """Name each condition's best run of the replication, or without one, of the search."""
    study = results.header.study
    if not search.replicate:
        results = _whole_search_runs(results, search)
    if results.finished.empty:
        return
    scores, by = Scores(results), Criterion(search.metrics, search.sign)
    step = {"best": "chosen", "last": None}.get(search.step, search.step)
    positions = np.arange(len(results.runs))
    found = np.mean([scores.read(positions, name, step, by) for name in by.metrics], axis=0)
    axes = [name for name in (*study.grid, "variant") if name in results.runs]
    style, rows = number_format(found), [["for", "score", "seed", "run", "files"]]
    for values, own in scores.split(positions, axes).items():
        if not np.isnan(found[own]).all():
            best = own[np.nanargmax(search.sign * found[own])]
            run, label = (
                results.runs.iloc[best],
                name_condition(dict(zip(axes, values, strict=True))),
            )
            files = run["run_folder"] if isinstance(run.get("run_folder"), str) else "none kept"
            rows.append([label, f"{found[best]:{style}}", str(run["seed"]), run["run_id"], files])
    if rows[1:]:
        caption = (
            f"The run with the best {' and '.join(search.metrics)}. Use it as a model, and not as "
            "a result: the best of many runs is partly luck."
        )
        outputs.table(BEST_MODELS, _without_empty_labels(rows), caption, name="best_models")


def _whole_search_runs(results: Results, search: Search) -> Results:
    runs = results.search_runs
    if fixed := search.early_stopping.fixed if search.early_stopping else None:
        is_short = [runs[name] == as_label(value) for name, value in fixed.items() if name in runs]
        runs = runs[~np.all(is_short, axis=0)]
    return replace(results, runs=runs, curves=results.search_curves)


def _owner(contest: ContestRows, row: dict[Any, Any]) -> list[str]:
    has_repeats = contest.candidates["search_repeat"].nunique() > 1
    return [contest.label, str(row["search_repeat"]) if has_repeats else ""]


def _is_at_edge(value: Any, dimension: Dimension) -> bool:
    if dimension.choice:
        return False
    scale = math.log if dimension.is_log else float
    low, high = map(scale, dimension.extremes)
    return min(scale(value) - low, high - scale(value)) <= EDGE_OF_A_RANGE * (high - low)


def _without_empty_labels(rows: list[list[str]]) -> list[list[str]]:
    columns = [one for one in zip(*rows, strict=True) if any(one[1:]) or not one[0]]
    return list(map(list, zip(*columns, strict=True)))
