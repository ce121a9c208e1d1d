"""A Gaussian process over the unit cube, with a Matérn 5/2 kernel and noisy scores."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize, special

from replicate.search.points import Floats

# Normal priors, as mean and deviation, on the logarithms of the kernel's parameters.
# Of few dimensions each matters much. A smoother prior would spend the runs on the corners.
PRIOR_ON_RELEVANCE, FALL_WITH_DIMENSIONS = (3.2, 1.0), 1.5
PRIOR_ON_SIGNAL = 0.0, 1.0
PRIOR_ON_NOISE = -2.5, 1.5
LEAST_NOISE = 1e-5
FITTING_STEPS = 20


class _Kernel(NamedTuple):
    relevance: Floats  # of each dimension: one over its squared length scale
    signal: float  # the variances of the true score, and of a run around it
    noise: float

    @classmethod
    def from_logs(cls, logs: Floats) -> "_Kernel":
        values = np.exp(logs)
        return cls(values[:-2], values[-2], values[-1] + LEAST_NOISE)

    def distances(self, squared_gaps: Floats) -> Floats:
        return np.sqrt(5 * (squared_gaps @ self.relevance))

    def covariance(self, distances: Floats) -> Floats:
        return self.signal * (1 + distances + distances**2 / 3) * np.exp(-distances)


class GaussianProcess:
    """What some scores say of the rest of the space. Higher is better.

    The kernel's parameters are the most probable ones, given the scores and the priors.
    """

    def __init__(self, rows: Floats, scores: Floats, is_unordered: NDArray[np.bool_]) -> None:
        self._rows, self._is_unordered = rows, is_unordered
        self._scores = (scores - scores.mean()) / (scores.std() or 1)
        self._gaps = self._squared_gaps(rows, rows)
        dimensions, (mean, deviation) = rows.shape[1], PRIOR_ON_RELEVANCE
        relevance = mean - FALL_WITH_DIMENSIONS * np.log(dimensions), deviation
        priors = [relevance] * dimensions + [PRIOR_ON_SIGNAL, PRIOR_ON_NOISE]
        self._prior_mean, self._prior_deviation = np.array(priors).T
        fit = optimize.minimize(
            self._surprise,
            self._prior_mean,
            jac=True,
            method="L-BFGS-B",
            bounds=[(-12, 8)] * len(priors),
            options={"maxiter": FITTING_STEPS},
        )
        self._kernel = _Kernel.from_logs(fit.x)
        covariance = self._covariance(rows, rows)
        self._precision = _inverse(covariance, self._kernel.noise)[0]
        self.fitted: Floats = covariance @ self._precision @ self._scores  # the mean at each row

    def most_promising(self, options: Floats, count: int) -> list[int]:
        """Pick rows by their expected improvement, each as if those before it had their mean."""
        noise, to_known = self._kernel.noise, self._covariance(options, self._rows)
        weights = to_known @ self._precision
        means, to_beat = weights @ self._scores, self.fitted.max()
        variance = self._kernel.signal - (weights * to_known).sum(axis=1)
        picked: list[int] = []
        explained = np.zeros((len(options), 0))  # by each pick, as a column of a Cholesky factor
        for _ in range(min(count, len(options))):
            variance = np.maximum(variance, LEAST_NOISE)
            z = (means - to_beat) / np.sqrt(variance)
            density = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
            improvement = np.sqrt(variance) * (z * special.ndtr(z) + density)
            # A run teaches little where its own noise exceeds our doubt (Huang et al. 2006).
            worth = improvement * (1 - np.sqrt(noise / (noise + variance)))
            worth[picked] = -np.inf
            picked.append(best := int(worth.argmax()))
            to_beat = max(to_beat, means[best])
            shared = self._covariance(options, options[[best]])[:, 0] - weights @ to_known[best]
            column = (shared - explained @ explained[best]) / np.sqrt(variance[best] + noise)
            explained, variance = np.column_stack([explained, column]), variance - column**2
        return picked

    def _surprise(self, logs: Floats) -> tuple[float, Floats]:
        """Give the negative log posterior of the kernel's parameters, and its gradient."""
        kernel = _Kernel.from_logs(logs)
        distances = kernel.distances(self._gaps)
        covariance = kernel.covariance(distances)
        precision, log_determinant = _inverse(covariance, kernel.noise)
        weights = precision @ self._scores
        by_covariance = (precision - np.outer(weights, weights)) / 2
        by_square = by_covariance * kernel.signal * -5 / 6 * (1 + distances) * np.exp(-distances)
        gradient = [
            *(kernel.relevance * np.tensordot(by_square, self._gaps)),
            (by_covariance * covariance).sum(),
            np.trace(by_covariance) * (kernel.noise - LEAST_NOISE),
        ]
        z = (logs - self._prior_mean) / self._prior_deviation
        value = (weights @ self._scores + log_determinant + z @ z) / 2
        return value, gradient + z / self._prior_deviation

    def _covariance(self, first: Floats, second: Floats) -> Floats:
        return self._kernel.covariance(self._kernel.distances(self._squared_gaps(first, second)))

    def _squared_gaps(self, first: Floats, second: Floats) -> Floats:
        """Two unordered choices are either the same, or as far apart as a range's ends."""
        gaps = (first[:, None] - second) ** 2
        gaps[..., self._is_unordered] = gaps[..., self._is_unordered] > 1e-12
        return gaps


def _inverse(covariance: Floats, noise: float) -> tuple[Floats, float]:
    """Invert the covariance of noisy scores, and give its log determinant."""
    identity = np.eye(len(covariance))
    factor = linalg.cho_factor(covariance + noise * identity, check_finite=False)
    inverse = linalg.cho_solve(factor, identity, check_finite=False)
    return inverse, 2 * np.log(np.diag(factor[0])).sum()
