"""Every setting of the learner. The paper states only theta, lambda and the protocol's sizes."""

from dataclasses import dataclass
from typing import Literal

from trainables.contract import OwnValues, own_values, parameter


@dataclass(frozen=True)
class NmfParameters:
    """One condition of the learner."""

    theta: float = parameter(
        0.0, "A label with confidence up to theta is replaced; 0 accepts all", ge=0, le=1
    )
    lambda_: float = parameter(
        0.0, "Probability that a presented label is wrong", ge=0, le=1, alias="lambda"
    )

    rank: int = parameter(70, "Columns of W", ge=1, le=500)
    beta: float = parameter(1000.0, "Weight of the keyword beside the counts", ge=1e-3, le=1e6)
    gamma: float = parameter(0.97, "Share of memory kept per stimulus", ge=0.5, le=1)
    k0: float = parameter(0.001, "Mean initial pseudo-count of a weight", ge=1e-9, le=1e3)
    nh: int = parameter(10, "Updates of h before a stimulus is learned", ge=0, le=1000)
    nw: int = parameter(1, "Updates of W per stimulus", ge=1, le=1000)
    decode_steps: int = parameter(30, "Updates of h when decoding audio", ge=1, le=1000)
    short_lag: int = parameter(2, "Frames between the labels of a near pair", ge=1, le=100)
    long_lag: int = parameter(5, "Frames between the labels of a far pair", ge=1, le=100)

    clean_per_keyword: int = parameter(4, "Stimuli per keyword in the clean phase", ge=0)
    stimuli: int = parameter(450, "Stimuli after the clean phase, if the corpus has them", ge=1)
    validation_per_keyword: int = parameter(
        0, "Training utterances per keyword that are set aside to score a search", ge=0
    )
    test_every: int = parameter(10, "Stimuli between the tests of a curve", ge=1)
    gate: Literal["confidence"] = parameter(
        "confidence",
        "What decides on a label: the paper's rule, or FILE.py:FUNCTION",
        takes_hook=True,
    )
    noise: Literal["uniform"] = parameter(
        "uniform",
        "What makes labels wrong: independent draws, or FILE.py:FUNCTION",
        takes_hook=True,
    )
    own: OwnValues = own_values()

    @property
    def lags(self) -> tuple[int, int]:
        return self.short_lag, self.long_lag
