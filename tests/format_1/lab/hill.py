def train(seed, rate, width=1):
    for step in (1, 2):
        yield {"score": step - abs(rate - 0.4) + width + seed % 7 / 100}
