"""Verdicts against SciPy's and statsmodels' own calls."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests

from replicate.planning.claims import KEYS, Claim
from replicate.planning.header import Header
from replicate.planning.study import Study
from replicate.reporting import verdict_display as display
from replicate.verdicts import statistics
from replicate.verdicts.judge import judge
from replicate.verdicts.parts import KINDS
from replicate.verdicts.results import Results
from replicate.verdicts.sequential import Schedule
from trainables.contract import DataInfo

EMPTY = pd.DataFrame(columns=["run_id", "seed"])
A_AND_B = {"a": {"x": 0}, "b": {"x": 1}}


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


def wrap(runs, parameters, claims, curves=EMPTY, items=EMPTY, looks=None, **about):
    header = Header(
        study=Study(model="", claims=list(claims), **looks or {}),
        data=DataInfo("", "made up", None),
        parameters=parameters,
        planned_runs=len(runs),
        is_complete=True,
        **about,
    )
    return Results("", header, runs, curves, items, *[EMPTY] * 6)


def verdict(columns, kind, about=None, **keys):
    return judge(results_of(columns, claim(kind, **keys), **about or {}))[0]


def noise(n_columns, n=20, seed=0):
    return np.random.default_rng(seed).normal(0, 0.01, (n_columns, n))


def test_a_difference_has_scipys_paired_interval_and_p():
    a, b = noise(2) + np.array([[0.006], [0]])
    found, paired = verdict([a, b], "beats", **A_AND_B), stats.ttest_rel(a, b)
    assert (found.low, found.high) == pytest.approx(paired.confidence_interval(0.95))
    assert (found.a_wins, found.b_wins) == ((a > b).sum(), (a < b).sum())
    assert (found.p, found.n) == (pytest.approx(paired.pvalue / 2), 20)


@pytest.mark.parametrize(
    ("means", "kind", "keys", "expected"),
    [
        ([0.1, 0], "beats", A_AND_B, "supported"),
        ([0, 0.1], "beats", A_AND_B, "contradicted"),
        ([0, 0.1], "beats", A_AND_B | {"better": "lower"}, "supported"),
        ([0.2, 0, 0.3], "beats", {"a": {"x": 0}, "b": {"x": [1, 2]}}, "contradicted"),
        ([0.1, 0], "beats", A_AND_B | {"margin": 0.05}, "supported"),
        ([0.02, 0], "beats", A_AND_B | {"margin": 0.05}, "contradicted"),
        ([0, 0.02], "beats", A_AND_B | {"margin": 0.05, "better": "lower"}, "contradicted"),
        ([0, 0.02], "no_worse", A_AND_B | {"margin": 0.05}, "supported"),
        ([0, 0.1], "no_worse", A_AND_B | {"margin": 0.05}, "contradicted"),
        ([0.1, 0], "no_worse", A_AND_B | {"margin": 0.05, "better": "lower"}, "contradicted"),
        ([0.52], "about", {"value": 0.5, "margin": 0.05}, "supported"),
        ([0.55], "about", {"value": 0.5, "margin": 0.05}, "inconclusive"),
        ([0.4], "about", {"value": 0.5, "margin": 0.05}, "contradicted"),
        ([0.4, 0.41], "about", A_AND_B | {"margin": 0.05}, "supported"),
        ([0, 0.2, 0.3, 0.1], "peaks", {"over": "x", "at": 1, "window": [1, 2]}, "supported"),
        ([0, 0.2, 0.3, 0.25], "peaks", {"over": "x", "at": 1, "window": [1, 2]}, "contradicted"),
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
        items["score"] = (items.x == 0) & (items["item"] < changed) | (
            items["item"] == 10 + items.seed
        )
        (found,) = judge(results_of(noise(2), claim("mcnemar", **A_AND_B), items=items))
        assert found.verdict == expected


@pytest.mark.parametrize("status", ["ok", "failed"])
def test_runs_without_a_score_block_a_verdict(status):
    results = results_of(noise(2) + np.array([[1], [0]]), claim("beats", **A_AND_B))
    results.runs.loc[:7, ["score", "status"]] = np.nan, status
    (found,) = judge(results)
    assert (found.verdict, found.n) == ("inconclusive", 12)
    assert any(note.endswith("left out: 8") for note in found.notes)


def test_tiny_values_are_not_taken_for_equal():
    assert verdict((noise(2) + np.array([[2], [1]])) * 1e-20, "beats", **A_AND_B).p < 1e-9


def test_every_kind_of_claim_has_a_test():
    assert KINDS.keys() == KEYS.keys()


def test_a_claim_is_judged_alone_and_holms_p_is_only_a_column():
    a, b = noise(2, seed=3)
    a += (b - a).mean() + 2.2 * stats.sem(a - b)  # p is .02
    claims = [claim("beats", **A_AND_B), claim("no_worse", **A_AND_B, margin=0.0001)] * 2
    found = judge(results_of([a, b], *claims))
    assert [one.verdict for one in found] == ["supported"] * 4
    expected = multipletests([one.p for one in found], method="holm")[1]
    assert [one.p_holm for one in found] == pytest.approx(expected)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("kind", ["beats", "no_worse", "about", "varies_less"])
def test_a_simple_claims_verdict_agrees_with_its_interval(kind, paired):
    seen = set()
    for seed in range(60):
        rng = np.random.default_rng(seed)
        columns = rng.normal(
            rng.normal(0, 1.5, (2, 1)), np.exp(rng.normal(0, 1, (2, 1))) / 2, (2, 12)
        )
        margin = {} if kind == "varies_less" else {"margin": 1.0}
        found = verdict(columns, kind, **A_AND_B, **margin, paired=paired)
        lower, upper = found.bounds
        assert (found.verdict == "supported") == (lower < found.low and found.high < upper)
        assert (found.verdict == "contradicted") == (found.high < lower or upper < found.low)
        seen.add(found.verdict)
    assert len(seen) == 3


def test_unpaired_runs_get_welchs_test():
    a, b = noise(2) * np.array([[1], [4]]) + 0.5
    found, welch = (
        verdict([a, b], "beats", **A_AND_B, paired=False),
        stats.ttest_ind(a, b, equal_var=False),
    )
    assert (found.low, found.high) == pytest.approx(welch.confidence_interval(0.95))
    assert (found.test, found.p, found.a_wins) == ("Welch", pytest.approx(welch.pvalue / 2), None)


def test_the_p_that_contradicts_about_counts_both_sides():
    (a,) = noise(1) + 0.056
    found = verdict([a], "about", value=0.0, margin=0.05)
    assert found.p == pytest.approx(stats.ttest_1samp(a, 0.05).pvalue)


def test_mcnemars_test_is_statsmodels_exact_one():
    for only_a, only_b in np.ndindex(25, 8):
        a = np.arange(only_a + only_b) < only_a
        expected = only_a > only_b and mcnemar([[0, only_a], [only_b, 0]]).pvalue < 0.01
        assert statistics.mcnemar_favours(a, ~a) == expected


@pytest.mark.parametrize(
    ("kind", "shift", "bounds"), [("beats", 0.35, (0, np.inf)), ("about", 0, (-0.4, 0.4))]
)
def test_the_seeds_named_settle_a_claim_four_times_in_five(kind, shift, bounds):
    gaps = stats.zscore(noise(1)[0], ddof=1) + shift
    margin = {"margin": 0.4} if kind == "about" else {}
    found = verdict([gaps, gaps * 0], kind, **A_AND_B, **margin)
    again = np.random.default_rng(0).normal(shift, 1, (4000, found.seeds_needed))
    level = Schedule((20,)).level(found.seeds_needed)  # that look is a second one
    low, high = stats.ttest_1samp(again, 0, axis=1).confidence_interval(1 - 2 * level)
    assert np.mean((bounds[0] < low) & (high < bounds[1])) == pytest.approx(0.81, abs=0.03)


def test_a_tiny_effect_gets_its_bound_and_no_count_of_seeds():
    gaps = stats.zscore(noise(1)[0], ddof=1) + 0.02
    found = verdict([gaps, gaps * 0], "beats", **A_AND_B)
    assert found.seeds_needed is None
    assert "the effect is within 0.49 of 0" in found.notes[0]


@pytest.mark.parametrize("values", [(0.7, 0.2), (0.1 + 0.2, 0.3)])
def test_a_model_that_ignores_its_seed_cannot_test_a_claim(values):
    found = verdict([[value] * 20 for value in values], "beats", **A_AND_B)
    assert (found.verdict, "the seed has no effect" in found.notes[0]) == ("not testable", True)


def test_some_of_a_claims_values_can_contradict_it_but_not_support_it():
    keys = {"a": {"x": 0}, "b": {"x": [1, 7]}}
    assert verdict(noise(2) + np.array([[1], [0]]), "beats", **keys).verdict == "inconclusive"
    assert verdict(noise(2) + np.array([[0], [1]]), "beats", **keys).verdict == "contradicted"


def test_a_peak_shows_the_comparison_that_decided_it():
    columns = noise(3) + np.array([[0], [0.2], [0.3]])
    found, paired = (
        verdict(columns, "peaks", over="x", at=1),
        stats.ttest_rel(columns[1], columns[2]),
    )
    # There are three tests against it: its two comparisons, and their mean.
    assert (found.verdict, found.confidence) == ("contradicted", pytest.approx(1 - 0.05 / 3))
    assert (found.low, found.high) == pytest.approx(tuple(paired.confidence_interval(1 - 0.05 / 3)))


def test_a_claim_can_ask_for_each_runs_best_step_and_for_enough_training():
    runs = results_of(noise(2)).runs
    curves = pd.concat([runs.assign(step=1, score=runs.score + 1 - runs.x), runs.assign(step=2)])
    claims = [claim("beats", **A_AND_B, where={"step": step}) for step in ("best", "last")]
    claims.append(claim("beats", **A_AND_B, at_least={"x": 5}))
    best, last, short = judge(results_of(noise(2), *claims, curves=curves))
    assert (round(best.estimate), round(last.estimate), short.verdict) == (1, 0, "not testable")


@pytest.mark.parametrize("n", [1, 2, 20])
@pytest.mark.parametrize("kind", ["beats", "varies_less"])
def test_identical_columns_and_too_few_seeds_are_inconclusive_and_never_nan(n, kind):
    found = verdict([noise(1, n)[0]] * 2, kind, **A_AND_B)
    assert found.verdict == "inconclusive"
    assert "nan" not in (str(display.as_table([found]).to_pylist()) + display.numbers(found))


def test_a_constant_difference_gets_a_sign_test():
    few, enough = (verdict([np.arange(n) + 1, np.arange(n)], "beats", **A_AND_B) for n in (5, 6))
    assert (few.verdict, few.low) == ("inconclusive", None)
    assert (enough.verdict, enough.low, enough.p) == ("supported", 1, 1 / 64)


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


CLAIM = 'model = "nmf"\n[[claims]]\nclaim = "c"\nmetric = "accuracy"\n'
SIDES = 'kind = "beats"\na.theta = 1\nb.theta = 0\n'
CHOSEN = 'where.step = "chosen"\nchosen_by.better = "lower"\nchosen_by.metric = '


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('kind = "beets"', "Did you mean 'beats'?"),
        ('kind = "beats"\na = { theta = 0 }', "kind beats needs b"),
        ('kind = "about"\nvalue = 1\nmargn = 1', "Did you mean 'margin'?"),
        ('kind = "beats"\na = { theta = 1 }\nb = {}', "name theta in both a and b"),
        ('kind = "beats"\na = { thta = 1 }\nb = { thta = 0 }', "Did you mean 'theta'?"),
        ('kind = "beats"\na = {}\nb = { metric = "chanse" }', "Did you mean 'chance'?"),
        ('kind = "beats"\na = { theta = [0, 1] }\nb = { theta = 1 }', "select the same runs"),
        ('kind = "beats"\na = { step = "first" }\nb = {}', 'numbers, "best", "last", "chosen"'),
        (f'{SIDES}best_over = ["rnak"]', "Did you mean 'rank'?"),
        (f'{SIDES}where.step = "chosen"', "needs a validation metric"),
        (f'{SIDES}chosen_by = {{ metric = "chance", better = "lower" }}', "nothing to choose"),
        (f'{SIDES}{CHOSEN}"accuracy"', "takes a validation metric, not accuracy"),
        (f'{SIDES}{CHOSEN}"test_loss"', "takes a validation metric, not test_loss"),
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


def test_a_supported_claim_shows_the_part_nearest_its_bound():
    base, small, large = noise(3)
    rivals = [base + 0.03 + small / 10, base, base - 0.3 + 20 * large]
    found = verdict([base, *rivals], "no_worse", a={"x": 0}, b={"x": [1, 2, 3]}, margin=0.05)
    assert (found.verdict, round(found.estimate, 2)) == ("supported", -0.03)
