"""From sound to codebook labels: MFCCs with two derivatives, and k-means for each."""

from collections.abc import Sequence

import librosa
import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits

from trainables.errors import InputError

CODEBOOK_SIZES = (150, 150, 100)
MAX_SAMPLE_RATE = 16_000
WINDOW_SECONDS = 0.025
HOP_SECONDS = 0.010
DELTA_FRAMES = 9  # librosa's default; docs/versteegh2010.md shows what 5 changes
MAX_CODEBOOK_FRAMES = 100_000

Frames = NDArray[np.float32]  # streams × frames × coefficients


def mfcc_streams(samples: NDArray[np.float32], rate: int, common_rate: int) -> Frames:
    samples = librosa.resample(samples, orig_sr=rate, target_sr=common_rate)
    static = librosa.feature.mfcc(
        y=librosa.util.normalize(samples),
        sr=common_rate,
        n_mfcc=13,
        n_mels=26,
        n_fft=512,
        win_length=round(WINDOW_SECONDS * common_rate),
        hop_length=round(HOP_SECONDS * common_rate),
    )
    derivatives = [
        librosa.feature.delta(static, width=DELTA_FRAMES, order=order, mode="nearest")
        for order in (1, 2)
    ]
    return np.stack([static, *derivatives]).transpose(0, 2, 1).astype(np.float32)


def quantise(utterances: Sequence[Frames], held_out: Sequence[bool]) -> list[NDArray[np.uint8]]:
    """Label every frame, with codebooks fitted on the training utterances alone."""
    training = np.concatenate(
        [frames for frames, test in zip(utterances, held_out, strict=True) if not test], axis=1
    )
    if training.shape[1] < max(CODEBOOK_SIZES):
        raise InputError(
            f"the training recordings last {training.shape[1] * HOP_SECONDS:.2f} s in all, and "
            f"the codebooks need {max(CODEBOOK_SIZES) * HOP_SECONDS:.2f} s."
        )
    sample = np.random.default_rng(0).permutation(training.shape[1])[:MAX_CODEBOOK_FRAMES]
    # With more threads the sums, and so the labels, depend on the number of cores.
    with threadpool_limits(1):
        codebooks = [
            KMeans(size, n_init=1, random_state=0).fit(stream[sample])
            for size, stream in zip(CODEBOOK_SIZES, training, strict=True)
        ]
        return [
            np.array(
                [book.predict(stream) for book, stream in zip(codebooks, frames, strict=True)],
                dtype=np.uint8,
            )
            for frames in utterances
        ]
