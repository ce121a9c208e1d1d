"""Adam on a core, applied to a gradient while its product is still in registers."""

from typing import Any, NamedTuple

from trainables.compiling import inlined
from trainables.curiosity.protocol import BETA1, BETA2, EPSILON
from trainables.simd import Floats, divide, fma, load, multiply, prefetch, splat, square_root, store


class AdamStep(NamedTuple):
    """One layer's state, and the two factors that depend on the number of steps."""

    weights: Floats
    mean: Floats
    variance: Floats
    size: float  # negative, and with the mean's correction
    correction: float  # of the variance's root


def adam_step(state: list[Floats], rate: float, number: float) -> AdamStep:
    weights, mean, variance = state
    size, correction = -rate / (1 - BETA1**number), (1 - BETA2**number) ** -0.5
    return AdamStep(weights, mean, variance, size, correction)


@inlined
def update(step: AdamStep, at: int, gradient: Any) -> None:
    """Move one vector of weights."""
    mean = fma(load(step.mean, at), splat(BETA1), multiply(gradient, splat(1 - BETA1)))
    square = multiply(multiply(gradient, splat(1 - BETA2)), gradient)
    variance = fma(load(step.variance, at), splat(BETA2), square)
    spread = fma(square_root(variance), splat(step.correction), splat(EPSILON))
    store(step.mean, at, mean)
    store(step.variance, at, variance)
    store(step.weights, at, fma(divide(mean, spread), splat(step.size), load(step.weights, at)))


@inlined
def send_for(step: AdamStep, at: int) -> None:
    """Start loading the state of a later vector, so that memory and arithmetic overlap."""
    prefetch(step.weights, at)
    prefetch(step.mean, at)
    prefetch(step.variance, at)
