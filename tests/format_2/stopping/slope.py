def train(seed, rate, bonus=0):
    for step in range(1, 6):
        yield {"score": step + bonus - abs(rate - 0.4) + seed % 3 / 10}
