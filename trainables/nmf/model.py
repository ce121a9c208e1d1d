"""The learner's entry in the model contract."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType

import numpy as np

from trainables.contract import (
    Context,
    DataInfo,
    Evidence,
    Footprint,
    Model,
    Result,
    Run,
    find_hook,
    list_changes,
)
from trainables.errors import InputError
from trainables.nmf.corpus import Corpus
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import ITEMS_PER_TEST_PASS, phase_sizes
from trainables.released import current_version

# One update of h, per frame of speech and column of W.
SECONDS_PER_UPDATE = 5e-10


class NmfModel(Model[NmfParameters, Corpus]):
    """The NMF learner of Versteegh et al. (2010)."""

    name = "nmf"
    version = current_version("nmf")
    libraries = ("numpy", "numba")
    parameters = NmfParameters
    metrics = (
        "accuracy", "accuracy_after_clean", "validation_accuracy", "chance",
        "wrong_labels", "wrong_share", "corrected", "overruled",
        "n_clean", "n_stimuli", "n_test", "n_keywords",
        "item", "keyword", "answer", "correct", "correct_after_clean",
    )  # fmt: skip
    item_columns = MappingProxyType(
        {"accuracy": "correct", "accuracy_after_clean": "correct_after_clean"}
    )
    departures = (
        "The paper's recordings are not public, so the corpus is another.",
        "The paper gives no update rule, rank, keyword weight, prior or forgetting. Ours are a "
        "reconstruction, with defaults chosen to resemble its results.",
        "The divergence is plain KL. The paper's symmetrised KL is infinite on zero counts.",
        "The 40 clean stimuli come before the 450 and are not among them; the paper is ambiguous.",
        "The paper reports one run. Here each seed draws its own weights, order and wrong labels, "
        "and all seeds share one test set.",
    )
    verdict_caveat = "base settings chosen to resemble the paper"

    def load_data(self, path: Path | None) -> tuple[Corpus, DataInfo]:
        from trainables.nmf.data.corpus_file import BUILT_IN, read_corpus

        corpus = read_corpus(path or BUILT_IN)
        kind = "synthetic speech" if corpus.synthetic else "recorded speech"
        return corpus, DataInfo(corpus.content_hash(), kind, str(path.absolute()) if path else None)

    def describe(self, parameters: NmfParameters, data: Corpus) -> str:
        shortest = min(data.utterances, key=lambda utterance: utterance.labels.shape[1])
        if shortest.labels.shape[1] <= min(parameters.lags):
            raise InputError(
                f"{shortest.name} has {shortest.labels.shape[1]} frames, too few for a pair at "
                f"lag {min(parameters.lags)}. Lower short_lag."
            )
        fewest = int(np.bincount(data.targets[data.train]).min())
        if 0 < parameters.validation_per_keyword >= fewest:
            raise InputError(
                f"validation_per_keyword is {parameters.validation_per_keyword}, and a keyword has "
                f"only {fewest} training utterances. Lower it, so that some are left to learn from."
            )
        n_validation = parameters.validation_per_keyword * len(data.keywords)
        n_clean, n_stimuli = phase_sizes(parameters, data)
        if n_stimuli == 0:
            raise InputError(
                f"the clean phase takes all {n_clean} training utterances. Add recordings, or "
                f"lower clean_per_keyword from {parameters.clean_per_keyword} with --set."
            )
        shortfall = (
            "" if n_stimuli == parameters.stimuli else f" of the {parameters.stimuli} asked for"
        )
        return (
            f"{len(data.keywords)} keywords; {n_clean} clean stimuli, then {n_stimuli}{shortfall}; "
            f"{len(data.test)} test items"
        ) + (f"; {n_validation} validation items" if n_validation else "")

    def caveat(self, parameters: NmfParameters, data: DataInfo) -> str:
        changed = list_changes(parameters, but=("theta", "lambda_", "gate", "noise"))
        return (
            "The effect of θ depends on settings that the paper does not state. The default "
            "(“forgetting”) setting was chosen to resemble the paper"
            + (f"; changed here: {changed}." if changed else ".")
        )

    def evidence(self, data: DataInfo) -> Evidence:
        return "stand-in"

    def may_guide_search(self, metric: str) -> bool:
        return metric == "validation_accuracy"

    def check_measures(self, metric: str, parameters: NmfParameters) -> None:
        if metric == "validation_accuracy" and not parameters.validation_per_keyword:
            raise InputError(
                "validation_accuracy needs validation items. Set some of the training utterances "
                "aside with validation_per_keyword = 5 in [fixed]."
            )

    def estimate_seconds(self, run: Run[NmfParameters], data: Corpus) -> float:
        parameters = run.parameters
        _, n_stimuli = phase_sizes(parameters, data)
        n_tests = n_stimuli / parameters.test_every if run.wants_curve else 1
        n_items = len(data.test) + parameters.validation_per_keyword * len(data.keywords)
        n_decoded = n_tests * n_items + (n_stimuli if parameters.theta > 0 else 0)
        updates = n_decoded * parameters.decode_steps + n_stimuli * (
            parameters.nh + 5 * parameters.nw
        )
        return SECONDS_PER_UPDATE * updates * data.mean_frames * parameters.rank

    def footprint(self, run: Run[NmfParameters], data: Corpus) -> Footprint:
        parameters, n_lags = run.parameters, len(run.parameters.lags)
        dimensions = n_lags * sum(size**2 for size in data.codebook_sizes)
        rows_per_utterance = n_lags * len(data.codebook_sizes) * data.max_frames
        rows = dimensions + (ITEMS_PER_TEST_PASS + 5) * rows_per_utterance
        return Footprint(
            stack_key=(replace(parameters, theta=0, lambda_=0), run.wants_curve),
            run_bytes=4 * rows * (parameters.rank + 2),
            shared_bytes=12 * len(data.utterances) * rows_per_utterance,
        )

    def train(
        self, runs: Sequence[Run[NmfParameters]], data: Corpus, context: Context
    ) -> Iterator[Result]:
        if context.stack_device and not find_hook(runs[0].parameters.gate):
            from trainables.nmf import stack

            return stack.train(runs, data, context)
        from trainables.nmf import training

        return training.train(runs, data, context)
