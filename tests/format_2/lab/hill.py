from pathlib import Path


def train(seed, rate, width=1):
    print("climbing at", rate)
    offset = float(Path("offset.txt").read_text())
    Path("peak.txt").write_text(str(rate))
    for step in (1, 2):
        yield {"score": offset + step - abs(rate - 0.4) + width + (seed * 10 * rate) % 7 / 10}
