"""An ordinary training script, which knows nothing of this project: a net for spoken digits.

--data is a folder of 16-bit WAV files whose names start with their digit, as in the Free Spoken
Digit Dataset. Without it, the script makes up noisy tones.
"""

import argparse
import wave
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

SLICES, BANDS = 8, 16
Array = NDArray[Any]


def features(sound: Array) -> Array:
    """Return the log energy in a few slices of time and bands of frequency."""
    spectra = [np.abs(np.fft.rfft(part, 1024)) for part in np.array_split(sound, SLICES)]
    bands = [band.mean() for spectrum in spectra for band in np.array_split(spectrum, BANDS)]
    energies: Array = np.log1p(bands)
    return energies


def recordings(folder: Path | None) -> list[tuple[Array, int]]:
    if folder is None:
        rng, time = np.random.default_rng(0), np.arange(4000)
        pitches = [(digit, 0.2 + digit / 4 + rng.normal(0, 0.08)) for digit in [*range(10)] * 40]
        return [(np.sin(pitch * time) + rng.normal(0, 2, 4000), digit) for digit, pitch in pitches]
    found = []
    for path in sorted(folder.glob("*.wav")):
        with wave.open(str(path)) as file:
            sound = np.frombuffer(file.readframes(file.getnframes()), "<i2")
        found.append((sound, int(path.name[0])))
    return found


def load(folder: Path | None, seed: int) -> tuple[Array, Array, Array, Array]:
    """Return the features and digits of a random half for training, and of the rest for testing."""
    sounds, digits = zip(*recordings(folder), strict=True)
    x, y = np.array([features(sound) for sound in sounds], np.float32), np.array(digits)
    train, test = np.array_split(np.random.default_rng(seed).permutation(len(y)), 2)
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    return x[train], y[train], x[test], y[test]


def main() -> None:
    import torch

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--hidden", type=int, nargs="+", default=[64])
    parser.add_argument("--epochs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    torch.manual_seed(args.seed)
    x, y, test_x, test_y = map(torch.from_numpy, load(args.data, args.seed))
    net = torch.nn.Sequential()
    for inputs, outputs in pairwise([SLICES * BANDS, *args.hidden]):
        net.extend([torch.nn.Linear(inputs, outputs), torch.nn.ReLU()])
    net.append(torch.nn.Linear(args.hidden[-1], 10))
    optimiser = torch.optim.Adam(net.parameters(), lr=0.003)
    for epoch in range(1, args.epochs + 1):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(net(x), y)
        torch.autograd.backward(loss)
        optimiser.step()
        accuracy = (net(test_x).argmax(dim=1) == test_y).float().mean()
        print(f"Epoch {epoch}: loss {loss.item():.4f}, test accuracy {accuracy:.4f}")
    torch.save(net.state_dict(), "net.pt")


if __name__ == "__main__":
    main()
