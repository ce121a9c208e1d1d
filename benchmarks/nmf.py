"""One NMF run on one core: the kernel, NumPy on the non-zero rows, and dense NumPy.

python -m benchmarks.nmf [--whole-dense]
"""

import time
from argparse import ArgumentParser
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.nmf_numpy import SparseLearner
from tests.nmf_oracle import DenseLearner, run_protocol
from trainables.contract import Context, Run
from trainables.nmf.features import hac_features
from trainables.nmf.model import NmfModel
from trainables.nmf.parameters import NmfParameters

PARAMETERS = NmfParameters(theta=0.8, lambda_=0.4)
SEEDS = range(7)
DENSE_SAMPLE = 20


def timed(function, *arguments):
    began = time.process_time()
    result = function(*arguments)
    return time.process_time() - began, result


def kernel_run(corpus, seed):
    """A run alone, so it shares no clean phase with another."""
    return next(NmfModel().train([Run("", PARAMETERS, seed, wants_curve=False)], corpus, Context()))


def dense_seconds_from_sample(corpus, sizes):
    """Every dense step costs the same, whatever the stimulus, so a few of them give the run."""
    learner = DenseLearner(PARAMETERS, corpus, 0)
    sample = corpus.train[:DENSE_SAMPLE]
    decode = median(timed(learner.decode, utterance)[0] for utterance in sample)
    learn = median(timed(learner.learn, utterance, 0)[0] for utterance in sample)
    decoded, learned = sizes["n_stimuli"] + sizes["n_test"], sizes["n_stimuli"] + sizes["n_clean"]
    return decode * decoded + learn * learned


def arithmetic_seconds(corpus, sizes):
    """The run's products with the gathered rows, at this core's rate in a large matrix product."""
    rows = np.diff(hac_features(corpus, PARAMETERS.lags).counts.starts).mean()
    decoded = (
        sizes["n_stimuli"] + 2 * sizes["n_test"]
    )  # tested after the clean phase, and at the end
    learned = sizes["n_stimuli"] + sizes["n_clean"]
    updates = decoded * PARAMETERS.decode_steps + learned * (PARAMETERS.nh + PARAMETERS.nw)
    square = np.ones((1500, 1500), np.float32)
    rate = 2 * len(square) ** 3 / min(timed(np.matmul, square, square)[0] for _ in range(5))
    operations = updates * 4 * rows * PARAMETERS.rank
    return f"{operations / 1e9:.1f} GFLOP at {rate / 1e9:.0f} GFLOP/s", operations / rate


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--whole-dense", action="store_true", help="run it all: some minutes")
    whole_dense = parser.parse_args().whole_dense
    corpus, _ = NmfModel().load_data(None)
    result = kernel_run(corpus, 0)  # compiles, and counts the label pairs
    SparseLearner(PARAMETERS, corpus, 0)

    kernel, sparse = [], []
    for seed in SEEDS:
        kernel.append(timed(kernel_run, corpus, seed)[0])
        sparse.append(timed(run_protocol, SparseLearner, PARAMETERS, corpus, seed)[0])
    rows = {
        "numba kernel, float32": median(kernel),
        "NumPy, non-zero rows, float32": median(sparse),
    }
    rows |= [arithmetic_seconds(corpus, result.metrics)]
    if whole_dense:
        seconds, (_, answers) = timed(run_protocol, DenseLearner, PARAMETERS, corpus, 0)
        rows["dense NumPy, float64"] = seconds
        dense_answers = np.array(corpus.keywords)[answers[max(answers)]]
        same = (dense_answers == result.items["answer"]).sum()
        print(f"Dense and kernel give the same final answer on {same} of {len(corpus.test)} items.")
    else:
        name = f"dense NumPy, float64 (from {DENSE_SAMPLE} stimuli)"
        rows[name] = dense_seconds_from_sample(corpus, result.metrics)
    for name, seconds in rows.items():
        print(f"{name:<42}{seconds:9.3f} s{seconds / median(kernel):9.2f}×")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
