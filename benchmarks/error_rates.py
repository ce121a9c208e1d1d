"""How often the judge errs on real runs, where the truth is known to lie at the claim's bound.

It draws from the published Half-Cheetah curves of SAC and TD3, in the folder that
WORDLEARN_TEST_DATA names. Each side is shifted so that the claim is just false.
"""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from tests.verdicts.simulation import go_on_by_hand, rates, verdicts_of
from tests.verdicts.test_verdicts import A_AND_B, claim

STUDIES, SEEDS, AT_ONCE = 4000, 20, 250
BEATS = claim("beats", **A_AND_B)
rng = np.random.default_rng(0)


def read_curves(file):
    table = pd.read_parquet(file).pivot(index=["method", "seed"], columns="step", values="return")
    table = table.rename(index=str.lower, level=0).ffill(axis=1)
    return table.loc["sac"].to_numpy(), table.loc["td3"].to_numpy()


def draw(sides, seeds=SEEDS):
    """Return studies × sides × seeds, each drawn from that side's runs."""
    return np.stack([rng.choice(runs, (AT_ONCE, seeds)) for runs in sides], axis=1)


def show(situation, simulate, lead):
    """`simulate` takes the first side's true lead, and gives the verdicts of a batch of studies."""
    false = np.mean([rates(simulate(0)) for _ in range(STUDIES // AT_ONCE)], axis=0)
    power = np.mean([rates(simulate(lead))[0] for _ in range(2)])
    print(f"{situation:<62}{100 * false[0]:>10.1f}{100 * false[1]:>14.1f}{power:>8.2f}", flush=True)


def final(a, b, judged=BEATS):
    return lambda lead: verdicts_of(draw([a + lead, b]), judged)


def by_hand(a, b, next_seeds, most):
    return lambda lead: go_on_by_hand(draw([a + lead, b], most), BEATS, SEEDS, next_seeds)


def best_step(a, b):
    def simulate(lead):
        curves = draw([a - np.nanmax(a.mean(axis=0)) + lead, b - np.nanmax(b.mean(axis=0))])
        judged = claim("beats", **A_AND_B, where={"step": "best"})
        return verdicts_of(curves[..., -1], judged, curves={"score": curves})

    return simulate


def best_of_ten(runs):
    def simulate(lead):
        scores = draw([runs + lead] * 10 + [runs] + [runs - 1e5] * 9)
        judged = claim("beats", **A_AND_B, best_over=["lr"])
        return verdicts_of(scores.reshape(AT_ONCE, 2, 10, SEEDS), judged, axes=("x", "lr"))

    return simulate


def spreads(runs):
    deviation = np.abs(runs - np.median(runs)).mean()
    normal = rng.normal(0, deviation * np.sqrt(np.pi / 2), 100_000)
    judged = claim("varies_less", **A_AND_B)
    return lambda lead: verdicts_of(draw([runs / (2 if lead else 1), normal]), judged)


if __name__ == "__main__":
    if "WORDLEARN_TEST_DATA" not in os.environ:
        print("Skipped: set WORDLEARN_TEST_DATA to a folder of real data (docs/development.md).")
        sys.exit()
    data = Path(os.environ["WORDLEARN_TEST_DATA"], "benchmarks/half_cheetah_curves.parquet")
    sac_curves, td3_curves = read_curves(data)
    sac, td3 = (curves[:, -1] - curves[:, -1].mean() for curves in (sac_curves, td3_curves))
    lead = 0.66 * np.hypot(sac.std(), td3.std())  # which 20 seeds find four times in five
    even = sac - np.median(np.subtract.outer(sac, td3))  # so that each wins half of all pairs
    seldom = np.where(np.arange(400) % 20 == 19, sac_curves, np.nan)
    usually = claim("usually_beats", **A_AND_B)

    print(f"{STUDIES} studies of {SEEDS} seeds. Power is for a lead of {lead:.0f}.")
    print(f"{'':<62}{'supported':>10}{'contradicted':>14}{'power':>8}")
    show("SAC against TD3", final(sac, td3), lead)
    show("usually_beats", final(even, td3, usually), lead)
    show("best step: SAC against TD3", best_step(sac_curves, td3_curves), lead)
    show("best step: 400 evaluations against 20", best_step(sac_curves, seldom), lead)
    show("best_over: ten equal values against one", best_of_ten(sac), lead)
    show("five seeds at a time, to 100", by_hand(sac, td3, lambda one: one.n + 5, 100), lead)
    show("by the guess of seeds", by_hand(sac, td3, lambda one: one.seeds_needed, 200), lead)
    show("SAC against a constant", final(sac, np.zeros(1)), lead)
    show("the same, usually_beats", final(sac - np.median(sac), np.zeros(1), usually), lead)
    show("varies_less: SAC against a normal (power: half the spread)", spreads(sac), lead)
