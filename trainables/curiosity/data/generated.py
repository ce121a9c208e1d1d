"""Small made-up scenes, so that the studies run before any download."""

import numpy as np

from trainables.curiosity.scenes import Scenes


def generate_scenes(
    counts: tuple[int, int, int] = (800, 150, 150),
    n_words: int = 60,
    width: int = 128,
    sizes: tuple[int, int] = (2, 5),
    seed: int = 2020,
) -> Scenes:
    """Words follow Zipf's law, and an object is its word's prototype with noise, rectified."""
    rng = np.random.default_rng(seed)
    frequencies = 1 / np.arange(1, n_words + 1)
    scene_sizes = rng.integers(*sizes, size=sum(counts), endpoint=True)
    words = np.concatenate(
        [
            rng.choice(n_words, size, replace=False, p=frequencies / frequencies.sum())
            for size in scene_sizes
        ]
    )
    noisy = rng.normal(size=(n_words, width))[words] + 2 * rng.normal(size=(len(words), width))
    return Scenes(
        features=np.maximum(noisy - 1, 0).astype(np.float16),
        words=words,
        vocabulary=tuple(f"word{number}" for number in range(n_words)),
        starts=np.cumsum([0, *scene_sizes]),
        splits=np.repeat(np.arange(3), counts),
        origin="generated",
    )
