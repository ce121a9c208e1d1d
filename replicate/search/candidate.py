"""One point of a search space, and how it has fared."""

from dataclasses import dataclass
from typing import Literal

from trainables.values import Value

State = Literal["pending", "stopped", "diverged", "timed out", "complete"]


@dataclass
class Candidate:
    """One point of the space, with its scores once it has them."""

    number: int
    values: dict[str, Value]
    state: State = "pending"
    first_look: float | None = None  # the score that early stopping went by
    score: float | None = None
