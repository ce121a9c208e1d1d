"""How often verdicts across data sets and on correlations err, by simulation.

The runs are drawn from results-uea.csv, in the folder that WORDLEARN_TEST_DATA names.
"""

import os
import sys
from pathlib import Path

import numpy as np

from tests.verdicts import resampling
from tests.verdicts.test_error_rates import NOISES

STUDIES = 1000
rng = np.random.default_rng(1)


def show(situation, false):
    print(f"{situation:<56}supported {false[0]:.1%}, contradicted {false[1]:.1%}", flush=True)


if __name__ == "__main__":
    if "WORDLEARN_TEST_DATA" not in os.environ:
        print("Skipped: set WORDLEARN_TEST_DATA to a folder of real data (docs/development.md).")
        sys.exit()
    data = Path(os.environ["WORDLEARN_TEST_DATA"])
    runs = resampling.published_runs(data, ["resnet", "fcn"])
    for tasks in (6, 12, 40):
        false = resampling.false_verdicts_across(runs, tasks, STUDIES, rng)
        show(f"across {tasks} data sets", false)
    for tasks in (85, 26, 8):
        own = runs[:, np.linspace(0, 84, tasks).astype(int)]
        ours, bootstrap, width = resampling.iqm_coverage(own, 3, STUDIES, rng)
        print(
            f"interquartile mean of {tasks} data sets and 3 seeds: covers {ours:.1%}, "
            f"the bootstrap {bootstrap:.1%}; {width:.2f} times as wide",
            flush=True,
        )
    for keys in ({"across": "task"}, {"mean_over": ["task"], "average": "iqm"}):
        for share, seeds in ((0.3, 3), (0.9, 3), (0.3, 10)):
            false = resampling.false_verdicts_with_shared_luck(keys, share, seeds, STUDIES, rng)
            show(f"{list(keys)[-1]}, {seeds} seeds that share {share:.0%} of their luck", false)
    for noise in ("normal", "skewed"):
        for correlation, seeds in ((0.8, 10), (0.5, 40)):
            false = resampling.false_correlations(NOISES[noise], correlation, seeds, STUDIES, rng)
            show(f"a correlation of {correlation}, {seeds} {noise} runs", false)
