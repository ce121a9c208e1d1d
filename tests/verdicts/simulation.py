"""Puts many simulated studies through the project's judge at once, as the settings of one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from replicate.storage.looks import merged
from replicate.verdicts.judge import judge
from tests.verdicts.test_verdicts import EMPTY, wrap


def as_results(scores, claim, axes=("x",), curves=None, items=None, **about):
    """`scores` is studies × axes × seeds. Each of `curves` and `items` has one dimension more."""
    names = ["study", *axes, "seed"]
    index = pd.MultiIndex.from_product(map(range, scores.shape), names=names)
    runs = pd.DataFrame({"score": scores.ravel()}, index).reset_index()
    runs = runs.assign(run_id=runs.index, status=np.where(runs.score.isna(), "diverged", "ok"))

    def unnested(columns, key):
        if columns is None:
            return EMPTY
        length = next(iter(columns.values())).shape[-1]
        keys = {"run_id": runs.index.repeat(length), key: np.tile(np.arange(length), len(runs))}
        return pd.DataFrame(keys | {name: values.ravel() for name, values in columns.items()})

    parameters = {
        name: list(range(size)) for name, size in zip(names[:-1], scores.shape, strict=False)
    }
    return wrap(
        runs, parameters, [claim], unnested(curves, "step"), unnested(items, "item"), **about
    )


def verdicts_of(scores, claim, **tables):
    return judge(as_results(scores, claim, **tables))


def rates(verdicts):
    """Return the shares that are supported and contradicted."""
    rulings = [verdict.verdict for verdict in verdicts]
    return tuple(rulings.count(one) / len(rulings) for one in ("supported", "contradicted"))


def go_on_by_hand(scores, claim, first, next_seeds):
    """Judge each study, and again with more seeds while it is open. Return the last verdicts.

    `next_seeds` takes an open verdict, and gives the seeds of the next look.
    """
    last, looks, wanted = {}, {}, dict.fromkeys(range(len(scores)), first)
    while wanted:
        seeds = min(wanted.values())
        studies = [study for study, count in wanted.items() if count == seeds]
        results = as_results(scores[studies, :, :seeds], claim)
        known = merged(*(looks.get(study, ()) for study in studies))
        for study, verdict in zip(studies, judge(replace(results, looks=known)), strict=True):
            last[study], looks[study] = verdict, verdict.looks
            wanted[study] = next_seeds(verdict) if verdict.verdict == "inconclusive" else None
            if not wanted[study] or wanted[study] > scores.shape[-1]:
                del wanted[study]
    return list(last.values())
