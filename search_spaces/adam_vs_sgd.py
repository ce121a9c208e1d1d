"""A small net for handwritten digits, trained by Adam or by SGD.

The 1,797 images come with scikit-learn. They are from the UCI Optical Recognition of Handwritten
Digits data, by E. Alpaydin and C. Kaynak (CC BY 4.0).
"""

from collections.abc import Iterator

import torch
from sklearn.datasets import load_digits
from torch.nn.functional import cross_entropy

PIXELS, DIGITS = map(torch.tensor, load_digits(return_X_y=True))
PIXELS = PIXELS.float() / 16


def train(
    seed: int,
    optimiser: str,
    lr: float,
    momentum: float = 0.9,
    batch_size: int = 64,
    epochs: int = 20,
) -> Iterator[dict[str, float]]:
    torch.manual_seed(seed)
    # Each seed draws its own split, so that a verdict covers the luck of the split too.
    training, validation, test = torch.randperm(len(DIGITS)).split_with_sizes([997, 400, 400])
    net = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimisers = {
        "adam": torch.optim.Adam(net.parameters(), lr),
        "sgd": torch.optim.SGD(net.parameters(), lr, momentum),
    }
    for _ in range(epochs):
        for batch in torch.split(training[torch.randperm(len(training))], batch_size):
            net.zero_grad()
            torch.autograd.backward(cross_entropy(net(PIXELS[batch]), DIGITS[batch]))
            optimisers[optimiser].step()
        with torch.no_grad():
            scores = net(PIXELS)
        yield {
            "validation_loss": cross_entropy(scores[validation], DIGITS[validation]).item(),
            "test_accuracy": (scores.argmax(dim=1) == DIGITS)[test].double().mean().item(),
        }
