"""The statistics against SciPy's own calls, seeded simulation, and the authors' 80 runs."""

import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from replicate.planning.claims import Claim
from replicate.planning.header import Header
from replicate.planning.study import Study, find_study
from replicate.reporting import verdict_display as display
from replicate.verdicts import statistics
from replicate.verdicts.judge import judge
from replicate.verdicts.parts import judge_parts
from replicate.verdicts.results import Results
from replicate.verdicts.samples import Samples
from trainables.contract import DataInfo

EMPTY = pd.DataFrame(columns=["run_id", "seed"])
A_AND_B = {"a": {"x": 0}, "b": {"x": 1}}
NOISES = {
    "normal": lambda rng, shape: rng.normal(size=shape),
    "skewed": lambda rng, shape: rng.gamma(2, size=shape),
    "collapsing": lambda rng, shape: rng.normal(size=shape) - 8 * (rng.random(shape) < 0.1),
}


def claim(kind, **keys):
    return Claim(**{"claim": "it", "kind": kind, "metric": "score"} | keys)


def results_of(columns, *claims, curves=EMPTY, items=EMPTY, **about):
    """One column of scores for each x. NaN is a diverged run."""
    rows = [
        (f"{x}/{seed}", seed, x, score, "diverged" if np.isnan(score) else "ok")
        for x, column in enumerate(columns)
        for seed, score in enumerate(column)
    ]
    runs = pd.DataFrame(rows, columns=["run_id", "seed", "x", "score", "status"])
    return wrap(runs, {"x": list(range(len(columns)))}, claims, curves, items, **about)


def wrap(runs, parameters, claims, curves=EMPTY, items=EMPTY, **about):
    header = Header(
        study=Study(model="", claims=list(claims)),
        data=DataInfo("", "made up", None),
        parameters=parameters,
        planned_runs=len(runs),
        is_complete=True,
        **about,
    )
    return Results("", header, runs, curves, items, EMPTY, EMPTY, EMPTY)


def verdict(columns, kind, about=None, **keys):
    return judge(results_of(columns, claim(kind, **keys), **about or {}))[0]


def noise(n_columns, n=20, seed=0):
    return np.random.default_rng(seed).normal(0, 0.01, (n_columns, n))


def test_a_difference_has_scipys_paired_interval_and_p():
    a, b = noise(2) + np.array([[0.006], [0]])
    found, paired = verdict([a, b], "beats", **A_AND_B), stats.ttest_rel(a, b)
    assert (found.low, found.high) == pytest.approx(paired.confidence_interval(0.9))
    assert (found.p, found.n) == (pytest.approx(paired.pvalue / 2), 20)


@pytest.mark.parametrize(
    ("means", "kind", "keys", "expected"),
    [
        ([0.1, 0], "beats", A_AND_B, "supported"),
        ([0, 0.1], "beats", A_AND_B, "contradicted"),
        ([0, 0.1], "beats", A_AND_B | {"better": "lower"}, "supported"),
        ([0.2, 0, 0.3], "beats", {"a": {"x": 0}, "b": {"x": [1, 2]}}, "contradicted"),
        ([0, 0.02], "no_worse", A_AND_B | {"margin": 0.05}, "supported"),
        ([0, 0.1], "no_worse", A_AND_B | {"margin": 0.05}, "contradicted"),
        ([0.1, 0], "no_worse", A_AND_B | {"margin": 0.05, "better": "lower"}, "contradicted"),
        ([0.52], "about", {"value": 0.5, "margin": 0.05}, "supported"),
        ([0.55], "about", {"value": 0.5, "margin": 0.05}, "inconclusive"),
        ([0.4], "about", {"value": 0.5, "margin": 0.05}, "contradicted"),
        ([0.4, 0.41], "about", A_AND_B | {"margin": 0.05}, "supported"),
        ([0, 0.2, 0.3, 0.1], "peaks", {"over": "x", "at": 1, "window": [1, 2]}, "supported"),
        ([0, 0.2, 0.3, 0.25], "peaks", {"over": "x", "at": 1, "window": [1, 2]}, "inconclusive"),
        ([0, 0.2, 0.3, 0.4], "peaks", {"over": "x", "at": 1, "window": [1, 2]}, "contradicted"),
        ([0, 0.2], "peaks", {"over": "x", "at": 5}, "not testable"),
        ([0, 0.2], "beats", {"a": {"x": 0}, "b": {"x": 7}}, "not testable"),
    ],
)
def test_each_kind_of_claim(means, kind, keys, expected):
    assert verdict(noise(len(means)) + np.array(means)[:, None], kind, **keys).verdict == expected


def test_spreads_gains_and_mcnemar():
    tight, wide = noise(2) * np.array([[1], [10]])
    assert verdict([tight + 1, wide], "varies_less", **A_AND_B).verdict == "supported"
    assert verdict([wide, tight], "varies_less", **A_AND_B).verdict == "contradicted"

    steps = {"a": {"step": 2}, "b": {"step": 1}, "here": {"x": 0}, "there": {"x": 1}}
    runs = results_of(noise(2)).runs
    curves = pd.concat(
        [runs.assign(step=1, score=0), runs.assign(step=2, score=runs.score - runs.x)]
    )
    (found,) = judge(results_of(noise(2), claim("gains_more", **steps), curves=curves))
    assert (found.verdict, found.estimate) == ("supported", pytest.approx(1, abs=0.01))

    # Of items that change, 8 of 8 is significant at .01 (2 / 2⁸), and 7 of 7 is not.
    for changed, expected in ((8, "supported"), (7, "contradicted")):
        items = runs.merge(pd.DataFrame({"item": range(30)}), how="cross")
        items["score"] = (items.x == 0) & (items["item"] < changed)
        (found,) = judge(results_of(noise(2), claim("mcnemar", **A_AND_B), items=items))
        assert found.verdict == expected


@pytest.mark.parametrize("shape", NOISES)
def test_a_false_claim_is_supported_at_most_about_5_percent_of_the_time(shape):
    """Each claim is false by a hair, which is the worst case."""
    pairs = NOISES[shape](np.random.default_rng(1), (1000, 2, 20))
    tests = {
        "beats": lambda a, b: statistics.mean_within(a - b, lower=0),
        "about": lambda a, b: statistics.mean_within(a - b + 5, lower=-5, upper=5),
        "varies_less": lambda a, b: statistics.mean_within(statistics.spread_difference(a, b), 0),
    }
    for name, test in tests.items():
        assert np.mean([test(a, b).p_for < 0.05 for a, b in pairs]) < 0.075, name


def test_the_documented_error_rate_when_only_one_side_collapses():
    rng = np.random.default_rng(2)
    gaps = NOISES["collapsing"](rng, (2000, 20)) + 0.8 - rng.normal(size=(2000, 20))
    rate = np.mean([statistics.mean_within(own, lower=0).p_for < 0.05 for own in gaps])
    assert rate == pytest.approx(0.12, abs=0.02)


@pytest.mark.parametrize("status", ["ok", "failed"])
def test_runs_without_a_score_block_a_verdict(status):
    results = results_of(noise(2) + np.array([[1], [0]]), claim("beats", **A_AND_B))
    results.runs.loc[:7, ["score", "status"]] = np.nan, status
    (found,) = judge(results)
    assert (found.verdict, found.n) == ("inconclusive", 12)
    assert any(note.endswith("left out: 8") for note in found.notes)


def test_tiny_values_are_not_taken_for_equal():
    assert verdict((noise(2) + np.array([[2], [1]])) * 1e-20, "beats", **A_AND_B).p < 1e-9


def test_a_flat_curve_is_rarely_found_to_peak_anywhere_or_not_to(monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # statsmodels calls it for each correction
    peak = claim("peaks", over="x", at=1)
    found = [judge(results_of(noise(4, seed=seed), peak))[0].verdict for seed in range(100)]
    assert found.count("supported") <= 5
    assert found.count("contradicted") <= 8


def test_holm_runs_over_the_claims_and_the_seeds_named_would_settle_one():
    a, b = noise(2, seed=3)
    a += (b - a).mean() + 1.9 * stats.sem(a - b)  # p is .036
    beats = claim("beats", **A_AND_B)
    assert judge(results_of([a, b], beats))[0].verdict == "supported"
    first, _ = judge(results_of([a, b], beats, beats))
    assert (first.verdict, first.p_holm) == ("inconclusive", pytest.approx(2 * first.p))

    shape = (2000, first.seeds_needed)
    again = np.random.default_rng(0).normal((a - b).mean(), (a - b).std(ddof=1), shape)
    p = stats.ttest_1samp(again, 0, axis=1, alternative="greater").pvalue
    assert (p < 0.025).mean() == pytest.approx(0.8, abs=0.04)


@pytest.mark.parametrize("n", [0, 1, 2, 20])
@pytest.mark.parametrize("kind", ["beats", "varies_less"])
def test_identical_columns_and_too_few_seeds_are_inconclusive_and_never_nan(n, kind):
    found = verdict([noise(1, n)[0]] * 2, kind, **A_AND_B)
    assert found.verdict == "inconclusive"
    assert "nan" not in (str(display.as_table([found]).to_pylist()) + display.ours(found))


def test_a_constant_difference_gets_a_sign_test():
    assert verdict([[1, 1], [0, 0]], "beats", **A_AND_B).verdict == "inconclusive"
    assert verdict([[1] * 6, [0] * 6], "beats", **A_AND_B).p == pytest.approx(1 / 64)


def test_diverged_runs_are_counted_and_never_decide_by_their_absence():
    a, b = noise(2) + np.array([[0.6], [0.5]])
    a[:10] = np.nan
    found = verdict([a, b], "beats", **A_AND_B)
    assert (found.verdict, found.diverged, found.n) == ("inconclusive", 10, 10)
    assert verdict([a, b], "beats", **A_AND_B, diverged_as=0).verdict == "contradicted"


@pytest.mark.parametrize(
    ("evidence", "published", "expected"),
    [
        ("original", "1", ["supported", "supported"]),
        ("stand-in", "1", ["supported", "not testable"]),
        ("generated", "1", ["not testable", "not testable"]),
        ("generated", None, ["supported", "supported"]),
    ],
)
def test_only_fitting_data_judges_a_papers_claim(evidence, published, expected):
    claims = [
        claim("beats", **A_AND_B, published=published),
        claim("about", where={"x": 0}, value=1, margin=0.1, published=published),
    ]
    found = judge(results_of(noise(2) + np.array([[1], [0]]), *claims, evidence=evidence))
    assert [own.verdict for own in found] == expected
    assert ("judged on a stand-in" in found[0].notes) == (evidence == "stand-in")


def test_an_axis_that_a_claim_does_not_name_is_never_averaged_over():
    found = judge(results_of(noise(2) + np.array([[1], [0]]), claim("about", value=1, margin=0.1)))
    assert [(own.setting, own.verdict) for own in found] == [
        ("x=0", "supported"), ("x=1", "contradicted"),
    ]  # fmt: skip


def test_the_shipped_claims_on_the_authors_own_runs(real_data):
    """The file has no validation scores, so a run's score is that of its best test epoch."""
    curves = pd.read_csv(real_data / "gelderloos-2020-test-curves.csv")
    curves = curves.rename(columns={"epoch": "step"})
    curves["run_id"] = curves.selection + curves.seed.astype(str)
    runs = curves.groupby(["run_id", "selection", "seed"], as_index=False).max()
    runs = runs.assign(status="ok", baseline_comprehension=0.2863, baseline_production=0.0893)
    shipped = tomllib.loads(find_study("curiosity_seeds").read_text(encoding="utf-8"))["claims"]
    results = wrap(
        runs,
        {"selection": list(runs.selection.unique())},
        [Claim(**own) for own in shipped],
        curves,
    )

    found = {own.claim: own for own in judge(results)}

    assert found["Curiosity beats random in comprehension"].verdict == "supported"
    assert found["Curiosity beats random in production"].verdict == "inconclusive"
    assert found["Curiosity beats random in production"].seeds_needed > 60
    assert found["Novelty is at chance in comprehension"].verdict == "supported"
    assert [own.verdict for name, own in found.items() if "reaches" in name] == ["supported"] * 8
    assert found["Its agreement with plasticity grows"].verdict == "not testable"
    first = results.header.study.claims[0]
    assert next(judge_parts(first, Samples(results, first, {}))).finding.n == 20


CLAIM = 'model = "nmf"\n[[claims]]\nclaim = "c"\nmetric = "accuracy"\n'


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('kind = "beets"', "'beats', 'no_worse'"),
        ('kind = "beats"\na = { theta = 0 }', "kind beats needs b"),
        ('kind = "about"\nvalue = 1\nmargn = 1', "Did you mean 'margin'?"),
        ('kind = "beats"\na = { theta = 1 }\nb = {}', "name theta in both a and b"),
        ('kind = "beats"\na = { thta = 1 }\nb = { thta = 0 }', "Did you mean 'theta'?"),
        ('kind = "beats"\na = {}\nb = { metric = "chanse" }', "Did you mean 'chance'?"),
        ('kind = "beats"\na = { theta = [0, 1] }\nb = { theta = 1 }', "select the same runs"),
        ('kind = "peaks"\nover = "teta"\nat = 1', "Did you mean 'theta'?"),
        ('kind = "peaks"\nover = "theta"\nat = 1\nwindow = [0, 0.5]', "outside the window"),
    ],
)
def test_a_bad_claim_is_named_before_anything_runs(replicate, text, cause):
    Path("mine.toml").write_text(CLAIM + text)
    status, printed = replicate("run", "mine.toml")
    assert (status, printed.count("\n")) == (2, 1)
    assert cause in printed
    assert not Path("results").exists()
