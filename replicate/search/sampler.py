"""Proposes a contest's next batch and names its winner, as pure functions of its candidates."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special
from scipy.stats import qmc, rankdata
from threadpoolctl import threadpool_limits

from replicate.planning.search_space import Search, Space
from replicate.search.candidate import Candidate, Contest
from replicate.search.gaussian_process import GaussianProcess
from replicate.search.points import Floats, Point, UnitCube, identity, nearest_untried, rounded

FEWEST_TO_FIT, MOST_SPREAD_OUT = 4, 8  # candidates before the first fit, by the dimensions
MOST_FITTED = 128  # as a fit's cost grows with the cube of its candidates
# The options among which the Gaussian process picks: anywhere, and near the best candidates.
OPTIONS_ANYWHERE, OPTIONS_NEARBY, LEADERS = 300, 600, 5
WEIGHT_OF_OWN_LEAD = 0.5
STEP_SIZES = (0.2, 0.1, 0.03)


def propose(search: Search, contest: Contest) -> list[Point]:
    """Return a batch of new points, or fewer if the space has no more."""
    space, earlier = contest.space, contest.candidates
    given = contest.start[len(earlier) :][: search.batch]
    spread_out = _quasi_random(search, contest, search.batch)
    count = search.batch - len(given)
    fewest = np.clip(2 * len(space), FEWEST_TO_FIT, MOST_SPREAD_OUT)
    # In a long search TPE is quicker, and better at refining the best points.
    if search.sampler == "tpe" or (search.sampler == "gp" and len(earlier) >= MOST_FITTED):
        from replicate.search import tpe

        proposed = tpe.propose(search, contest, count)
    elif search.sampler == "gp" and len(earlier) >= fewest:
        proposed = _most_promising(search, contest, count)
    else:
        proposed = []
    wanted = [rounded(rest, space) | one for one, rest in zip(given, spread_out, strict=False)]
    wanted += [rounded(one, space) for one in [*proposed, *spread_out[len(given) :]][:count]]

    tried, points = {identity(one.values) for one in earlier}, []
    for point in wanted:
        untried = nearest_untried(point, space, tried) if identity(point) in tried else point
        if untried is None:
            break
        tried.add(identity(untried))
        points.append(untried)
    return points


def fitted_winner(search: Search, space: Space, candidates: Sequence[Candidate]) -> Candidate:
    """Choose by a fit to the ranks, in which its neighbours confirm a score or show its luck.

    Those that diverged or were stopped count as poor neighbours, but those that could not run say
    nothing of a score. A candidate's own lead counts too, as ranks hide how far ahead it is.
    """
    scored = [one for one in candidates if one.state not in ("failed", "timed out")]
    merits = _merits(search, scored)
    is_complete = np.array([one.state == "complete" for one in scored])
    best = np.lexsort([-merits, ~is_complete])[:MOST_FITTED]  # the complete come first
    if len(best) < FEWEST_TO_FIT:
        return scored[int(best[0])]
    cube, scores = UnitCube(space), merits[best[is_complete[best]]]
    with threadpool_limits(1):
        rows = cube.rows([scored[position].values for position in best])
        fitted = GaussianProcess(rows, _normal_scores(merits[best]), cube.is_unordered).fitted
    leads = np.maximum(scores - np.median(scores), 0)
    worth = fitted[: len(scores)] + WEIGHT_OF_OWN_LEAD * leads / (leads.std() or 1)
    return scored[int(best[worth.argmax()])]


def _merits(search: Search, candidates: Sequence[Candidate]) -> Floats:
    """Give values whose order is the candidates'. Higher is better, and one that lost is last.

    A stopped candidate counts by what it had reached, which may beat a poor whole run's score.
    """
    scores = search.sign * np.array([one.score for one in candidates], float)
    reached = [one.first_look if one.state == "stopped" else None for one in candidates]
    is_complete = ~np.isnan(scores)
    most = np.median(scores[is_complete]) if is_complete.any() else np.inf
    merits = np.where(is_complete, scores, np.minimum(search.sign * np.array(reached, float), most))
    return np.where(np.isnan(merits), -np.inf, merits)


def _normal_scores(values: Floats) -> Floats:
    scores: Floats = special.ndtri(rankdata(values) / (len(values) + 1))
    return scores


def _quasi_random(search: Search, contest: Contest, count: int) -> list[Point]:
    """Go on along the contest's own scrambled Sobol sequence."""
    rng = np.random.default_rng([search.sampler_seed, contest.repeat])
    start = len(contest.candidates)
    rows = qmc.Sobol(len(contest.space), seed=rng).random_base2(math.ceil(math.log2(start + count)))
    return UnitCube(contest.space).points(rows[start : start + count])


def _most_promising(search: Search, contest: Contest, count: int) -> list[Point]:
    """Fit the candidates' ranks, so that neither a wild score nor a lost candidate misleads."""
    cube, merits = UnitCube(contest.space), _merits(search, contest.candidates)
    if (merits == merits[0]).all():
        return []
    rng = np.random.default_rng([search.sampler_seed, contest.repeat, len(merits)])
    order = np.argsort(-merits, kind="stable")
    tried = cube.rows([one.values for one in contest.candidates])[order]
    with threadpool_limits(1):
        fit = GaussianProcess(tried, _normal_scores(merits[order]), cube.is_unordered)
        options = _options(cube, tried[np.argsort(-fit.fitted)[:LEADERS]], tried, rng)
        return cube.points(options[fit.most_promising(options, count)])


def _options(cube: UnitCube, leaders: Floats, tried: Floats, rng: np.random.Generator) -> Floats:
    near = rng.choice(leaders, OPTIONS_NEARBY)
    stepped = near + rng.normal(size=near.shape) * rng.choice(STEP_SIZES, (len(near), 1))
    moved = np.where(rng.random(near.shape) < 0.5, stepped, rng.random(near.shape))
    near = np.where(rng.random(near.shape) < 0.1 + 1.5 / near.shape[1], moved, near)
    options = cube.snapped(np.r_[rng.random((OPTIONS_ANYWHERE, near.shape[1])), near])
    distinct = {row.round(9).tobytes(): row for row in options}
    for row in tried:
        distinct.pop(row.round(9).tobytes(), None)
    return np.array(list(distinct.values())).reshape(-1, near.shape[1])
