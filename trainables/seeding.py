"""Random streams that keep conditions paired by seed."""

import numpy as np


def stream(seed: int, *purpose: int) -> np.random.Generator:
    """What is drawn for one purpose never shifts the draws for another."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))
