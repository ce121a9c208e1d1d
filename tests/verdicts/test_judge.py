"""`replicate judge`, on tables from anywhere."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replicate as api

CLAIM = {"claim": "Adam wins", "kind": "beats", "metric": "acc"}
CLAIM |= {"a": {"model": "adam"}, "b": {"model": "sgd"}}
CLAIMS = '[[claims]]\nclaim = "Adam wins"\nkind = "beats"\nmetric = "acc"\na.model = "adam"\nb.model = "sgd"\n'  # noqa: E501
ADAM, SGD = np.random.default_rng(0).normal([[0.9], [0.85]], 0.02, (2, 6)).round(4)
SEEDS = [f"s{number}" for number in range(6)]
LONG = pd.DataFrame({"model": ["adam"] * 6 + ["sgd"] * 6, "seed": SEEDS * 2, "acc": [*ADAM, *SGD]})
PAIRED = pytest.approx(stats.ttest_rel(ADAM, SGD).confidence_interval())


@pytest.fixture(autouse=True)
def claims(replicate, saved):
    Path("claims.toml").write_text(CLAIMS)


def interval(table, claims="claims.toml", **options):
    (found,) = api.judge(table, claims, quiet=True, **options).verdicts.itertuples()
    return found.low, found.high


def by_step():
    early = LONG.assign(epoch=1, acc=LONG.acc + (LONG.model == "sgd"))
    return pd.concat([LONG.assign(epoch=10), early])


FILES = {
    "clean": LONG.to_csv(index=False),
    "with an index": LONG.sample(frac=1, random_state=0).to_csv(),
    "from a European Excel": "\ufeff"
    + LONG.rename(columns=str.upper).to_csv(
        sep=";", decimal=",", index=False, lineterminator="\r\n"
    ),
    "with a title and gaps": "Results; of May\n\n"
    + LONG.to_csv(sep="\t", index=False).replace("\nsgd", "\n\n sgd"),
    "a column per method": pd.DataFrame({"Seed": SEEDS, "Adam": ADAM, "SGD": SGD}).to_csv(
        index=False
    ),
    "by epoch": by_step().to_csv(index=False),
    "by step": by_step().rename(columns={"epoch": "Step"}).to_csv(index=False),
}


@pytest.mark.parametrize("form", FILES)
def test_a_csv_as_people_save_it_gives_scipys_paired_interval(form):
    Path("t.csv").write_bytes(FILES[form].encode())
    assert interval("t.csv") == PAIRED


def test_parquet_dataframes_and_claims_as_dicts():
    LONG.to_parquet("t.parquet")
    wide = LONG.pivot(index="seed", columns="model", values="acc")
    as_metrics = CLAIM | {"metric": "adam", "a": {}, "b": {"metric": "sgd"}}
    assert interval("t.parquet") == interval(LONG, [CLAIM]) == PAIRED
    assert interval(wide, [CLAIM]) == interval(wide, [as_metrics]) == PAIRED
    assert interval(LONG.rename(columns={"seed": "fold"}), seed="fold") == PAIRED


def test_seeds_that_do_not_match_get_welchs_test_and_it_is_said(replicate):
    LONG.drop(index=11).to_csv("t.csv")
    welch = stats.ttest_ind(ADAM, SGD[:5], equal_var=False).confidence_interval()
    assert interval("t.csv") == pytest.approx(welch)
    assert "Welch's test" in replicate("judge", "t.csv", "claims.toml")[1]


def test_the_best_step_an_absent_metric_and_a_column_to_judge_by():
    table = pd.concat([by_step().assign(data=name) for name in ("b", "a")])
    best = CLAIMS.replace("wins", "peaks") + 'where.step = "best"\n'
    Path("c.toml").write_text('by = ["data"]\n' + CLAIMS + best + CLAIMS.replace('"acc"', '"f1"'))
    verdicts = api.judge(table, "c.toml", step="epoch").verdicts
    assert verdicts.setting.tolist() == ["data=b", "data=a"] * 3
    assert verdicts.verdict[::2].tolist() == ["supported", "contradicted", "not testable"]
    assert verdicts.n[::2].tolist() == [6, 3, 0]


@pytest.mark.parametrize("cell", ["", "nan", "inf"])
def test_a_run_without_a_score_blocks_the_verdict(cell):
    Path("t.csv").write_text(FILES["clean"].replace(str(SGD[0]), cell))
    assert api.judge("t.csv", "claims.toml").verdicts.verdict.item() == "inconclusive"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (by_step().to_csv(index=False).replace("epoch", "n_steps"), "differ in n_steps (10, 1)"),
        (pd.concat([LONG, LONG]).to_csv(index=False), "lines 2 and 14 have the same model, seed"),
        (FILES["clean"].replace("acc", "top1"), "none of the claims' metrics (acc)"),
        (FILES["clean"].replace(str(SGD[0]), "87%"), "line 8: acc is '87%'"),
        (FILES["clean"].replace(str(SGD[0]), '"0,87"'), "its comma is ambiguous"),
        (FILES["clean"].replace("adam,s3", "Adam,s3"), "line 5: model is 'Adam'"),
        (FILES["clean"].replace("s3", ""), "every row needs a value"),
        ("model,seed,acc\n", "no rows"),
        (FILES["clean"].replace("model", "algo"), "select by model, and the table has no such"),
        ("width,adam,sgd\n1,.5,.4\n2,.6,.5\n", "differ in width (1, 2)"),
        ("seed,adam,sgd\n1,.5,.4\n2,.6,.5\nMean,.55,.45\n", "line 4: seed is 'Mean'"),
    ],
)
def test_a_table_that_could_be_misread_is_refused(replicate, text, cause):
    Path("t.csv").write_text(text)
    status, printed = replicate("judge", "t.csv", "claims.toml")
    assert (status, Path("results").exists()) == (2, False)
    assert cause in printed


def log():
    return pd.concat([LONG.assign(step=step) for step in range(1, 7)], ignore_index=True)


def only_verdict(table, claim=CLAIM, **options):
    (found,) = api.judge(table, [claim], quiet=True, **options).verdicts.itertuples()
    return found


@pytest.mark.parametrize("blank", ["", "nan"])
def test_values_that_stop_are_a_divergence_and_gaps_are_not(blank):
    table = log()
    stops = table.acc.mask((table.model == "adam") & (table.seed == "s0") & (table.step > 3))
    table.assign(acc=stops).to_csv("t.csv", na_rep=blank)
    found = only_verdict("t.csv", CLAIM | {"diverged_as": 0})
    assert (found.verdict, found.diverged) == ("inconclusive", 1)
    assert "counted as 0: 1" in Path("results/claims/tables/compared_acc.md").read_text()

    gaps = table.acc.mask((table.model == "sgd") & (table.step % 2 == 0))
    table.assign(acc=gaps.mask(table.step == 1, np.inf)).to_csv("t.csv", na_rep=blank)
    assert interval("t.csv") == PAIRED


def test_a_steps_metrics_may_have_a_row_each():
    assert interval(pd.concat([log(), log().assign(acc=np.nan, loss=1.0)])) == PAIRED


def test_a_runs_declared_status_counts():
    found = only_verdict(LONG.assign(State=["Finished"] * 10 + ["crashed", "preempted"]))
    assert (found.verdict, found.failed) == ("inconclusive", 2)
    assert interval(LONG.assign(state="Ohio")) == PAIRED
    assert interval(log().assign(status=lambda t: np.where(t.step < 6, "running", "ok"))) == PAIRED


def test_the_steps_of_one_run_per_method_are_not_seeds():
    found = only_verdict(pd.DataFrame({"step": range(6), "adam": ADAM, "sgd": SGD}))
    assert (found.verdict, found.n) == ("inconclusive", 1)


def test_a_column_that_goes_with_the_method_is_named_or_kept_apart():
    table = LONG.assign(data=np.where(LONG.model == "adam", "mnist", "cifar"))
    on_data = CLAIM | {"claim": "another", "where": {"data": "mnist"}}
    assert "also differ in data" in api.judge(table, [CLAIM, on_data]).verdicts.note[0]
    Path("c.toml").write_text('by = ["data"]\n' + CLAIMS)
    assert set(api.judge(table, "c.toml").verdicts.verdict) == {"not testable"}


def test_its_folder_is_its_own_and_status_and_report_understand_it(replicate, computed):
    LONG.to_csv("t.csv")
    Path("toy.toml").write_text('model = "toy"')
    assert replicate("run", "toy.toml")[0] == replicate("judge", "t.csv", "claims.toml")[0] == 0
    assert (
        "made by `replicate run`" in replicate("judge", "t.csv", "claims.toml", "--name", "toy")[1]
    )
    assert "made by `replicate judge`" in replicate("run", "toy.toml", "--name", "claims")[1]
    Path("t.csv").unlink()
    Path("results/claims/report.html").unlink()
    assert replicate("status", "claims") == (0, "claims: 12 runs from t.csv\n")
    assert replicate("report")[0] == 0
    page = Path("results/claims/report.html").read_text(encoding="utf-8")
    assert ("12 runs from t.csv" in page, "Ours" in page) == (True, False)


def test_it_needs_neither_ray_nor_pytorch():
    LONG.to_csv("t.csv")
    script = "import replicate, sys; replicate.judge('t.csv', 'claims.toml', quiet=True); print(*sys.modules)"  # noqa: E501
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "scipy" in loaded
    assert not {"ray", "torch", "numba"} & set(loaded)
