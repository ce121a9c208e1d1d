"""`replicate judge` reads tables as tools write them, and never invents a sample."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import replicate as api

EXPORTS = Path(__file__).parents[1] / "exports"
CLAIM = {"claim": "c", "kind": "beats", "metric": "acc"}
CLAIM |= {"a": {"method": "ours"}, "b": {"method": "base"}}
CLAIMS = '[[claims]]\nclaim="c"\nkind="beats"\nmetric="acc"\na.method="ours"\nb.method="base"\n'
OURS, BASE = np.random.default_rng(0).normal([[0.9], [0.85]], 0.02, (2, 6)).round(4)
LONG = pd.DataFrame({"method": ["ours"] * 6 + ["base"] * 6, "seed": [*range(6)] * 2})
LONG["acc"] = [*OURS, *BASE]
PAIRED = pytest.approx(tuple(stats.ttest_rel(OURS, BASE).confidence_interval()))
WELCH = pytest.approx(tuple(stats.ttest_ind(OURS, BASE, equal_var=False).confidence_interval()))

pytestmark = pytest.mark.usefixtures("replicate", "saved")


def verdict(table, claim=CLAIM, **options):
    (found,) = api.judge(table, [claim], quiet=True, **options).verdicts.itertuples()
    return found


def interval(table, claim=CLAIM, **options):
    found = verdict(table, claim, **options)
    return found.low, found.high


def refusal(table, **options):
    with pytest.raises(api.InputError) as raised:
        verdict(table, **options)
    return str(raised.value)


def paired(table, method, seed, score):
    scores = table.dropna(subset=method).pivot(index=seed, columns=method, values=score)
    return pytest.approx(tuple(stats.ttest_rel(*scores.T.to_numpy()[::-1]).confidence_interval()))


def test_mlflows_table_with_or_without_its_prefixes():
    file = EXPORTS / "mlflow_cli.csv"
    expected = paired(pd.read_csv(file), "params.method", "params.seed", "metrics.acc")
    sides = {"a": {"params.method": "ours"}, "b": {"params.method": "base"}}
    assert interval(file) == interval(pd.read_csv(file)) == expected
    assert interval(file, CLAIM | sides | {"metric": "metrics.acc"}, seed="params.seed") == expected


def test_optunas_grid_is_read_and_the_trials_of_its_search_are_no_seeds():
    file = EXPORTS / "optuna_grid.csv"
    expected = paired(pd.read_csv(file), "params_method", "params_seed", "value")
    assert interval(file, CLAIM | {"metric": "value"}) == expected
    for options in ({}, {"seed": "number"}):
        assert "differ in params_alpha" in refusal(EXPORTS / "optuna_search.csv", **options)


@pytest.mark.parametrize("step", [None, "epoch"])
def test_lightnings_logs_with_early_stopping_and_a_row_for_the_test(step):
    files = sorted(EXPORTS.glob("lightning_logs/*/metrics.csv"))
    last = np.reshape([pd.read_csv(file).val_loss.dropna().iloc[-1] for file in files], (2, 3))
    claim = CLAIM | {"metric": "val_loss", "a": {"lr": 0.1}, "b": {"lr": 0.01}}
    expected = pytest.approx(tuple(stats.ttest_rel(*last).confidence_interval()))
    assert interval(EXPORTS / "lightning_logs", claim, step=step) == expected
    assert interval(files, claim, step=step) == expected


def chart(names, grouped=False):
    columns = {"Step": [0, 1]}
    for name, score in zip(names, LONG.acc, strict=False):
        for end, spread in (("", 0), ("__MIN", -0.01), ("__MAX", 0.01)):
            columns[f"{name} - acc{end}"] = np.array([0.1, score]) + spread * grouped
    pd.DataFrame(columns).to_csv("chart.csv", index=False, quoting=1)
    return "chart.csv"


def test_a_wandb_chart_by_the_names_of_its_runs():
    assert interval(chart(LONG.method + "-seed" + LONG.seed.astype(str))) == PAIRED
    assert interval(chart(LONG.method + "_" + LONG.index.astype(str))) == WELCH
    assert "mean of a group" in refusal(chart(["method: ours", "method: base"], grouped=True))
    assert "'method=ours_seed0' would" in refusal(chart(["lunar-fog-1", "warm-sea-2"]))
    widths = np.tile(["-wide-", "-narrow-"], 6)
    assert "differ in label (wide, narrow)" in refusal(
        chart(LONG.method + widths + LONG.seed.astype(str))
    )


def wandb_runs():
    table = LONG.assign(Name="r" + LONG.index.astype(str), State="finished", Created=LONG.index)
    return table.assign(Runtime=60 + LONG.seed % 2, epoch=9 + LONG.seed % 3, best_acc=0.9)


def test_a_wandb_table_of_runs_from_its_page_or_its_api():
    assert interval(wandb_runs()) == PAIRED
    assert interval(wandb_runs().drop(columns="seed")) == WELCH
    config = LONG[["method", "seed"]].to_dict("records")
    summary = [{"acc": score, "loss": float("nan"), "_step": 9} for score in LONG.acc]
    from_api = pd.DataFrame({"summary": summary, "config": config, "name": "run"})
    from_api.to_csv("project.csv")
    assert interval(from_api) == interval("project.csv") == PAIRED


def test_mlflows_history_of_a_metric():
    rows = LONG.assign(run=LONG.method + "_seed" + LONG.seed.astype(str), key="acc", step=3)
    history = rows[["run", "key", "step"]].assign(value=LONG.acc)
    assert interval(pd.concat([history.assign(key="loss", value=1.0), history])) == PAIRED


def test_a_finished_retry_counts_and_so_do_the_later_steps_of_a_resumed_run():
    crashed = wandb_runs()[2:3].assign(Name="first try", State="crashed", acc=np.nan)
    assert interval(pd.concat([wandb_runs(), crashed])) == PAIRED
    assert verdict(pd.concat([wandb_runs().drop(index=2), crashed, crashed])).failed == 1
    assert "If one is a rerun" in refusal(
        pd.concat([wandb_runs(), crashed.assign(State="finished")])
    )

    log = pd.concat(
        [LONG.assign(step=1, acc=0.1), LONG[:1].assign(step=2, acc=0.2), LONG.assign(step=2)]
    )
    assert interval(log) == PAIRED
    assert "more than once in 1 run" in verdict(log).note
    assert "differ in data" in refusal(pd.concat([log.assign(data="x"), log.assign(data="y")]))


def test_one_file_per_method_or_per_run(replicate):
    for name, scores in (("ours", OURS), ("base", BASE)):
        Path(f"{name}_final.txt").write_text("".join(f"{score}\n" for score in scores))
        for seed, score in enumerate(scores):
            Path(name, f"seed={seed}").mkdir(parents=True)
            Path(name, f"seed={seed}", "log.csv").write_text(f"epoch,acc\n1,.1\n2,{score}\n")
    Path("c.toml").write_text(CLAIMS)
    assert replicate("judge", "ours_final.txt", "base_final.txt", "c.toml")[0] == 0
    assert tuple(api.load("results/c").verdicts.loc[0, ["low", "high"]]) == WELCH
    assert interval(sorted(Path().glob("*/seed=*/log.csv"))) == PAIRED

    Path("base.csv").write_text("ACC\n" + Path("base_final.txt").read_text())
    assert interval(["ours_final.txt", "base.csv"]) == WELCH
    Path("ours_final_large.txt").write_text("0.9\n0.8\n")
    assert "final_large" in refusal(sorted(Path().glob("*.txt")))
    Path("base_final.txt").write_text("0.9\nlow\n")
    assert "line 2 of base_final.txt" in refusal(["ours_final.txt", "base_final.txt"])


def test_the_published_returns_of_two_learners(real_data):
    claim = CLAIM | {"a": {"method": "sac"}, "b": {"method": "td3"}}
    found = verdict(sorted(real_data.glob("benchmarks/*_final_perfs.txt")), claim)
    assert [round(one) for one in (found.estimate, found.low, found.high)] == [1317, 1033, 1601]


def test_rows_pair_only_where_something_says_so():
    wide = pd.DataFrame({"ours": OURS, "base": BASE})
    as_metrics = CLAIM | {"metric": "ours", "a": {}, "b": {"metric": "base"}}
    assert [interval(wide.apply(np.sort)), interval(wide, as_metrics)] == [WELCH, WELCH]
    assert interval(LONG.rename(columns={"seed": "trial"})) == WELCH
    assert interval(wide, CLAIM | {"paired": True}) == PAIRED
    assert (verdict(wide).unit, verdict(wide.assign(fold=range(6)), seed="fold").unit) == (
        "run",
        "fold",
    )


def test_an_empty_cell_or_an_absent_row_never_favours_a_side():
    base = np.append(BASE, BASE - 0.5)
    wide = pd.DataFrame({"dataset": [*"abcdefghijkl"], "base": base})
    wide["ours"] = np.where(base > 0.6, base - 0.02 + OURS.repeat(2) / 100, np.nan)
    for table, options in ((wide, {"seed": "dataset"}), (wide.drop(columns="dataset"), {})):
        assert verdict(table, **options).verdict == "inconclusive"
    long = wide.melt("dataset", var_name="method", value_name="acc").dropna()
    assert "only one side has dataset g, h" in verdict(long, seed="dataset").note


def test_the_steps_of_one_curve_never_pass_for_seeds():
    rising = np.linspace(0, 1, 60)[:, None] + np.random.default_rng(0).normal(
        [0.1, 0], 0.05, (60, 2)
    )
    curves = pd.DataFrame(rising, columns=["ours", "base"])
    assert verdict(curves.assign(epoch=range(60))).n == 1
    assert "counts steps" in refusal(curves.assign(epoch=range(60)), seed="epoch")
    assert "drift along t" in refusal(curves.assign(t=range(60)), seed="t")
    assert "drift from row to row" in refusal(curves)
    assert "--seed" not in refusal(curves.assign(t=range(60)))
    assert interval(LONG.rename(columns={"seed": "iteration"}), seed="iteration") == PAIRED


def test_mixed_settings_never_pass_for_seeds():
    table = wandb_runs().assign(corpus=["x", "y"] * 6, width=[8, 8, 16, 16, 32, 32] * 2)
    for options in ({}, {"seed": "Name"}):
        message = refusal(table.drop(columns="seed"), **options)
        assert "differ in corpus (x, y) and width (8, 16, 32)" in message
    assert "differ in corpus" in refusal(table.assign(seed=range(12)))
    assert "also differ in corpus and width" in verdict(table).note

    Path("c.toml").write_text(f'ignore = ["corpus", "width"]\n{CLAIMS}')
    found = api.judge(table.drop(columns="seed"), "c.toml").verdicts
    assert (found.low[0], found.high[0]) == WELCH


UNSEEDED = LONG.drop(columns="seed")


@pytest.mark.parametrize(
    "name", ["steps", "train/global_step", "time/total_timesteps", "iteration"]
)
def test_a_column_of_steps_is_found_under_its_usual_names(name):
    found = verdict(UNSEEDED.assign(**{name: LONG.seed}))
    assert (found.n, f"whose steps {name} counts" in found.note) == (1, True)
    assert interval(UNSEEDED.assign(**{name: 10})) == WELCH


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("param_C", [0.01, 0.1, 1, 10, 100, 1000]),
        ("alpha", np.random.default_rng(0).random(12)),
        ("max_steps", [1000, 5000]),
        ("loss_weight", [0.1, 1]),
        ("loss", ["mse", "l1"]),
        ("source", ["mnist", "cifar"]),
        ("params_act", [*"abcdefghijkl"]),
        ("trial", [0, 0, 0, 1, 1, 1]),
    ],
)
def test_without_seeds_a_column_that_differs_must_be_known_to_be_no_setting(name, values):
    message = refusal(UNSEEDED.assign(**{name: np.resize(values, 12)}))
    assert (f"differ in {name}" in message, "--seed" in message) == (True, False)


def test_seeds_under_another_name_folds_and_summaries():
    assert interval(UNSEEDED.assign(random_seed=LONG.seed)) == PAIRED
    assert "have the same" in refusal(UNSEEDED.assign(random_seed=LONG.seed // 3))
    assert "no label" in refusal(UNSEEDED.assign(epoch=LONG.seed, loss=1 - LONG.acc), seed="loss")
    assert "use --seed fold" in refusal(UNSEEDED.assign(fold=LONG.seed))
    for name in ("run", ""):
        wide = pd.DataFrame({name: [1, 2, 3, 4, 5, "Mean"], "ours": OURS, "base": BASE})
        assert "summary of runs" in refusal(wide)
    for ends in (["_lr0.1", "_lr0.01", "_lr0.001"], ["_64", "_128", "_256"]):
        assert "differ in label" in refusal(
            chart([one + end for one in ("ours", "base") for end in ends])
        )


def test_a_run_without_a_score_is_never_dropped_in_any_shape():
    lacking = LONG.assign(acc=LONG.acc.mask(LONG.index.isin([0, 5])))
    for method, rows in lacking.groupby("method"):
        rows[["acc"]].to_csv(f"{method}.csv", index=False)
        rows[["acc"]].to_csv(f"{method}.txt", index=False, header=False)
    scores = lacking.dropna().rename(columns={"acc": "value"}).assign(metric="acc")
    by_key = pd.concat([scores, LONG.drop(columns="acc").assign(metric="loss", value=1.0)])
    lines = pd.read_csv(chart(LONG.method + "_" + LONG.seed.astype(str)))
    lines.assign(**{"ours_0 - acc": None, "ours_5 - acc": None}).to_csv("chart.csv", index=False)
    for table in (["ours.csv", "base.csv"], ["ours.txt", "base.txt"], by_key, "chart.csv"):
        assert "runs without this value left out: 2" in verdict(table).note
