"""The learner's entry in the model contract."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from trainables.contract import DataInfo, Model, Result, Run
from trainables.errors import InputError
from trainables.nmf.corpus import Corpus
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import phase_sizes

# One update of h, per frame of speech and column of W.
SECONDS_PER_UPDATE = 5e-10
UNSTATED = ("rank", "beta", "gamma", "k0", "nh", "nw")


class NmfModel(Model[NmfParameters, Corpus]):
    name = "nmf"
    version = 1
    libraries = ("numpy", "numba")
    parameters = NmfParameters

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
        )

    def caveat(self, parameters: NmfParameters) -> str:
        changed = [
            f"{name} {getattr(parameters, name):g}"
            for name in UNSTATED
            if getattr(parameters, name) != getattr(NmfParameters, name)
        ]
        return (
            "The effect of θ depends on settings that the paper does not state. The default "
            "(“forgetting”) setting was chosen to resemble the paper"
            + (f"; changed here: {', '.join(changed)}." if changed else ".")
        )

    def estimate_seconds(self, run: Run[NmfParameters], data: Corpus) -> float:
        parameters = run.parameters
        _, n_stimuli = phase_sizes(parameters, data)
        n_tests = n_stimuli / parameters.test_every if run.wants_curve else 1
        n_decoded = n_tests * len(data.test) + (n_stimuli if parameters.theta > 0 else 0)
        updates = n_decoded * parameters.decode_steps + n_stimuli * (
            parameters.nh + 5 * parameters.nw
        )
        return SECONDS_PER_UPDATE * updates * data.mean_frames * parameters.rank

    def train(self, runs: Sequence[Run[NmfParameters]], data: Corpus) -> Iterator[Result]:
        from trainables.nmf.learner import train

        return train(runs, data)
