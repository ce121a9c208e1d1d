"""Every setting of the agent. The defaults are the paper's, but for `batch_order`."""

from dataclasses import dataclass
from typing import Literal, get_args

from trainables.contract import OwnValues, own_values, parameter

Selection = Literal["random", "plasticity", "novelty", "curiosity"]
BatchOrder = Literal["stackable", "authors"]
SELECTIONS: tuple[Selection, ...] = get_args(Selection)


@dataclass(frozen=True)
class CuriosityParameters:
    """One condition of the agent."""

    selection: Selection = parameter(
        "curiosity",
        f"How the object to hear about is chosen: {', '.join(SELECTIONS)}, or FILE.py:FUNCTION",
        takes_hook=True,
    )
    lr: float = parameter(0.001, "Adam's learning rate", gt=0)
    epochs: int = parameter(40, "Passes over the training scenes", ge=1, le=10_000)
    batch_size: int = parameter(40, "Most scenes in a step", ge=1, le=1024)
    hidden: int = parameter(256, "Hidden units in each module", ge=1, le=4096)
    embedding: int = parameter(256, "Width of a word's embedding", ge=1, le=4096)
    batch_order: BatchOrder = parameter(
        "stackable", "stackable: a seed shuffles batches of one shape; authors: all batches"
    )
    ties: Literal["first", "random"] = parameter(
        "first", "Which of several equally good objects is selected; the authors take the first"
    )
    own: OwnValues = own_values()
