"""The baseline of spoken_digits.toml: logistic regression on the same features and split."""

from pathlib import Path

from sklearn.linear_model import LogisticRegression
from spoken_digits import load


def train(seed: int, data: Path | None = None) -> dict[str, float]:
    x, y, test_x, test_y = load(data, seed)
    return {"accuracy": LogisticRegression(max_iter=1000).fit(x, y).score(test_x, test_y)}
