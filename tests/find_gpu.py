"""Says which GPUs `make test-gpu` can use, and fails if there is none."""

import sys

from trainables.worker.gpu_probe import probe, without_busy

if __name__ == "__main__":
    cards = without_busy(probe())
    for card in cards:
        print(f"{card}{'.' if card.problem else 'works.'}")
    if not cards:
        sys.exit("This machine has no NVIDIA GPU, or none is visible. Nothing was tested.")
    if cards[0].problem:
        sys.exit("Nothing was tested. The tests take the first GPU in CUDA_VISIBLE_DEVICES.")
