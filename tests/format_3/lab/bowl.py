import random

import replicate


def train(seed, side, x):
    if x > 0.8:
        raise MemoryError("too large")
    rng = random.Random(f"{seed} {side}")
    replicate.log_items(item=range(8), score=[rng.gauss(-abs(x - 0.4), 0.1) for _ in range(8)])
