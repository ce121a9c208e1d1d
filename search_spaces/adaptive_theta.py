"""An own gate for the NMF learner: a threshold that follows the learner's certainty.

Versteegh et al. (2010) propose a level of active learning that depends on the strength of the
learner's representations. Here that strength is the share of activation that its best guess has
taken lately. A learner that cannot tell words apart yet has a low threshold, and so trusts labels.
"""

import numpy as np
from numpy.typing import NDArray

RATE = 0.05  # how fast the threshold follows


def gate(shares: NDArray[np.float64], label: int, theta: float, state: dict[str, float]) -> int:
    """Return the keyword to learn. The threshold starts at theta."""
    threshold = state.get("threshold", theta)
    state["threshold"] = threshold + RATE * (shares.max() - threshold)
    confidence = 1 - (shares.max() - shares[label])  # the paper's equation 2
    return int(shares.argmax()) if confidence <= threshold else label
