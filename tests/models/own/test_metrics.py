"""How a command's metrics are read, and read again."""

import json
import math
import re
import shutil
from pathlib import Path
from textwrap import dedent

import numpy as np
import pandas as pd
import pytest

import replicate as api
from replicate.reporting.common_steps import on_common_steps
from tests import lab
from trainables.own.command import Command
from trainables.own.reading import Files, MetricReader

pytestmark = pytest.mark.usefixtures("replicate", "computed", "saved")
SCRIPTS = Path(__file__).parents[2] / "scripts"


def study(rest="", script=None, command="python t.py {seed}"):
    if script:
        Path("t.py").write_text(dedent(script))
    Path("s.toml").write_text(f'command = "{command}"\n{rest}')


def run(**options):
    return api.run("s.toml", quiet=True, **options)


def read(output="", patterns=None, files=None, named=()):
    reader = MetricReader(Command(["x"], patterns or {}, (), named), ["lr"])
    reader.feed(f"$ x\n{output}".encode())
    files = files or {}
    sizes = {name: len(text) for name, text in files.items()}
    return reader.result(Files(sizes, lambda name: files[name].encode()), wants_curve=True)


@pytest.mark.parametrize(
    ("line", "pattern", "value"),
    [
        ("return: 1,200.0", r"return: ([\d.]+)", 1200),
        ("return: 1,200,000 so far", r"return: (\d+)", 1_200_000),
        ("return: 12.5", r"return: (\d+)", 12.5),
        ("loss -1.5e-3, lr 1", r"loss ([\d.]+)", -0.0015),
        ("5/9 [00:01, 3it/s, loss=3.01]", r"loss=(\S+)", 3.01),
        ("loss tensor(0.25, grad_fn=<Mean>)", r"loss (\S+)", 0.25),
        ("acc: 93.5%", r"acc: (\S+)", 93.5),
        ("\x1b[32mloss\x1b[0m 0.5", r"loss (\S+)", 0.5),
    ],
)
def test_a_number_is_read_whole(line, pattern, value):
    assert read(line, {"x": pattern})[0].metrics == {"x": value}


@pytest.mark.parametrize("number", ["1,200", "0,93"])
def test_a_comma_that_may_mean_two_things_is_refused(number):
    result, _ = read(f"score {number}", {"x": r"score ([\d.]+)"})
    assert (result.metrics, number in result.error) == ({}, True)


def test_a_pattern_that_never_matches_or_matches_text_is_named():
    _, warnings = read("a 1\nb high", {"a": r"a (\S+)", "b": r"b (\S+)", "c": r"c (\S+)"})
    assert warnings == [
        "[metrics] b matches 'high', which is no number.",
        "[metrics] c matches no line of a run's output.",
    ]


CSV = "epoch,step,train_loss,val_loss\n0,4,2.0,\n0,4,,3.0\n1,9,1.0,\n"
STATE = json.dumps({"log_history": [{"step": 5, "loss": 2.0}, {"step": 5, "eval_loss": 4.0}]})


@pytest.mark.parametrize(
    ("output", "files", "metrics", "source"),
    [
        ("{'lr': 1, 'width': 8}\n{'f1': np.float64(0.93)}", {}, {"f1": 0.93}, "printed dicts"),
        ("{'acc': 0.1}", {"m.json": '{"acc": 0.9}'}, {"acc": 0.9}, "m.json"),
        ('{"acc": 0.1}', {"m.json": '{"acc": 0.9}'}, {"acc": 0.1}, None),
        (
            "",
            {"a.jsonl": '{"loss": 2}\n{"loss": 1}\n', "config.json": '{"loss": 7}'},
            {"loss": 1},
            "a.jsonl",
        ),
        ('{"epochs": 3}', {"m.json": '{"acc": 0.9}'}, {"epochs": 3, "acc": 0.9}, "m.json"),
        ("epoch 1: {'loss': 2}", {}, {"loss": 2}, "printed dicts"),
        (
            "",
            {"a.json": '{"f1": 1}', "b.json": '{"f1": 2}'},
            {"a/f1": 1, "b/f1": 2},
            "a.json, b.json",
        ),
        ("", {"a.jsonl": '{"split": "val", "loss": 2}\n'}, {"val/loss": 2}, "a.jsonl"),
        (
            "",
            {"_attempts/1/metrics.csv": "step,x\n1,5\n", "metrics.csv": "2,6\n3,7\n"},
            {"x": 7},
            "metrics.csv",
        ),
        ("", {"v0/metrics.csv": CSV}, {"epoch": 1, "train_loss": 1, "val_loss": 3}, "metrics.csv"),
        ("", {"c/trainer_state.json": STATE}, {"loss": 2, "eval_loss": 4}, "trainer_state.json"),
    ],
)
def test_the_usual_forms_need_no_pattern(output, files, metrics, source):
    result, _ = read(output, files=files)
    assert (result.metrics, result.metrics_from) == (metrics, source)


@pytest.mark.parametrize(
    "text",
    [
        "step,loss\n1,9\n2,1200.5",
        "step, loss \r\n1, 9\r\n2, 1200.5\r\n",
        "step\tloss\n1\t9\n2\t1200.5\n",
        'step,loss\n1,9,\n2,"1,200.5",\n',
        "step,loss\n1,9\n2,1200.5\nbest,9,at step,1\n",
    ],
)
def test_a_table_gives_the_same_curve_however_the_script_wrote_it(text):
    result, _ = read("", files={"metrics.csv": text})
    assert result.curve == {"step": [1, 2], "loss": [9, 1200.5]}


def test_a_half_written_row_is_left_out_of_a_run_that_is_training_or_was_stopped():
    files = Files({"metrics.csv": 1}, lambda _: b"step,loss\n1,9\n2,12")
    curve, _ = MetricReader(Command("true"), ()).curve(files)
    assert curve.final == {"loss": 9}
    stopped, _ = MetricReader(Command("true"), ()).result(files, wants_curve=True, is_whole=False)
    assert stopped.curve == {"step": [1], "loss": [9]}


def test_a_printed_configuration_is_no_metric():
    assert read("{'epochs': 3, 'dropout': 0.1}")[0].metrics == {}


def test_output_and_errors_keep_their_order():
    script = """
        import sys
        for epoch in range(1, 201):
            print("Epoch", epoch, file=sys.stderr)
            print("loss", epoch)
        """
    study("[metrics]\nstep = 'Epoch (\\d+)'\nloss = 'loss (\\S+)'", script)
    curves = run().curves
    assert curves.step.tolist() == curves.loss.tolist() == list(range(1, 201))


PRINTING = """
    import sys
    for epoch in (1, 2, 3):
        print("loss", 6 / epoch, "acc", epoch + int(sys.argv[1]))
    open("scores.csv", "w").write("step,f1\\n1,0.5\\n2,0.75\\n")
    """
LOSS, ACC = "[metrics]\nloss = 'loss (\\S+)'\n", "acc = 'acc (\\S+)'\n"


def test_a_run_without_a_metric_is_kept_and_every_later_reading_trains_nothing(replicate, computed):
    study("seeds = 3", PRINTING)
    status, printed = replicate("run", "s.toml")
    assert (status, "  loss 2.0 acc 3" in printed, "metrics: scores.csv" in printed) == (
        1,
        True,
        True,
    )
    ids = api.load("results/s").runs.run_id.tolist()

    study(f"seeds = 3\n{LOSS}")
    status, printed = replicate("run", "s.toml")
    assert (status, "Read again, without training: 3 stored runs" in printed) == (0, True)
    study(f"seeds = 3\n{LOSS}{ACC}")
    assert run().curves.acc.tolist() == [1, 2, 3, 2, 3, 4, 3, 4, 5]
    assert "Identical" in replicate("rerun", ids[0])[1]
    study('seeds = 3\nmetrics_from = ["scores.csv"]')
    assert run().runs[["f1", "metrics_from"]].to_numpy().tolist() == [[0.75, "scores.csv"]] * 3
    study(f"seeds = 3\n{LOSS}")
    runs = run().runs
    assert (runs.run_id.tolist(), "acc" in runs, len(computed)) == (ids, False, 3)
    assert replicate("status")[0] == replicate("report")[0] == 0


def test_a_run_trains_again_if_it_has_not_left_what_the_reading_needs(computed):
    study(f"keep = []\n{LOSS}", PRINTING)
    run()
    study('keep = []\nmetrics_from = ["scores.csv"]')
    assert (run().runs.f1[0], len(computed)) == (0.75, 2)


@pytest.mark.slow
def test_a_log_that_was_cut_is_never_read_as_whole(replicate, computed):
    script = """
        filler = ("x" * (2**20 - 1) + "\\n") * 65
        print(filler + "loss 1 acc 2\\n" + filler)
        """
    study(LOSS, script)
    assert run().runs.loss[0] == 1
    study(LOSS + ACC)
    assert (run().runs.acc[0], len(computed)) == (2, 2)


def test_patterns_apply_to_runs_that_were_kept_from_earlier_code(computed):
    study(LOSS, PRINTING)
    run()
    study(LOSS + ACC, PRINTING + "pass")
    assert run(accept_changes=True).runs.acc[0] == 3
    study(LOSS.replace("loss =", "cost ="))
    runs = run().runs
    assert (runs.cost[0], runs.accepted_changes[0], len(computed)) == (2, "t.py", 1)


def test_a_search_scores_and_stops_runs_on_steps_from_a_file_and_reads_them_again(computed):
    script = """
        import json, sys, time
        x = float(sys.argv[1])
        for step in range(1, 11):
            print("cost", x)
            print(json.dumps({"step": step, "loss": x / step}), file=open("log.jsonl", "a"))
            time.sleep(0.25 if x > 0.9 else 0)
        """
    search = """
        [search]
        metric = "loss"
        goal = "minimize"
        candidates = 5
        step = { last = 2 }
        sampler = "random"
        winner = "best"
        start = [{ x = 0.1 }, { x = 0.2 }, { x = 0.3 }, { x = 0.4 }, { x = 1.0 }]
        space.x.uniform = [0, 1]
        early_stopping.on_steps = true
        """
    study(search, script, "python t.py {x}")
    results = run()
    assert results.search_runs.status.tolist() == ["ok"] * 4 + ["stopped"]
    assert results.candidates.candidate_score[0] == pytest.approx((0.1 / 9 + 0.1 / 10) / 2)
    trained = len(computed)
    study(
        f"metrics_from = ['*.jsonl']\n{search}\n[metrics]\ncost = 'cost (\\S+)'",
        None,
        "python t.py {x}",
    )
    assert (run().runs.cost[0], len(computed)) == (0.1, trained)


def claim(metric, rest=""):
    return f"""
        [[claims]]
        claim = "{metric}"
        kind = "about"
        metric = "{metric}"
        value = 1
        margin = 100
        {rest}
        """


UNSTABLE = """
    def train(seed):
        for step in range(1, 9):
            norm = float("inf") if step in {steps} else 1.0
            yield {{"loss": (1 + seed) / step, "norm": norm + seed}}
    """


def test_one_infinite_value_ends_no_run():
    lab.write(UNSTABLE.format(steps=(2, 3, 5)))
    results = lab.run()
    assert (results.runs.status[0], results.runs.loss[0], results.curves.norm.count()) == (
        "ok",
        1 / 8,
        5,
    )


def test_a_run_diverges_only_for_the_claims_on_that_metric_and_changing_them_trains_nothing(
    computed,
):
    lab.write(UNSTABLE.format(steps=(8,)), "seeds = 4" + claim("loss"))
    assert set(lab.run().runs.status) == {"ok"}
    lab.write(UNSTABLE.format(steps=(8,)), "seeds = 4" + claim("loss") + claim("norm"))
    results = lab.run()
    assert (set(results.runs.status), len(computed)) == ({"diverged"}, 4)
    assert results.verdicts[["n", "diverged"]].to_numpy().tolist() == [[4, 0], [0, 4]]


def test_three_infinite_reports_running_end_a_run_only_while_that_metric_is_used(computed):
    lab.write(UNSTABLE.format(steps=(2, 3, 4)), claim("norm"))
    results = lab.run()
    assert (results.runs.status[0], results.curves.step.max() < 5) == ("diverged", True)
    lab.write(UNSTABLE.format(steps=(2, 3, 4)), claim("loss"))
    assert (lab.run().runs.loss[0], len(computed)) == (1 / 8, 2)


@pytest.mark.parametrize(("step", "expected"), [("{ last = 3 }", 20), ('"mean"', 40)])
def test_claims_and_tables_average_the_last_values_and_each_at_one_step_counts(step, expected):
    model = """
        import replicate
        def train(seed):
            for step, value in [(1, 100), (2, 30), (3, 10), (3, 20)]:
                replicate.log(step=step, reward=value + seed - 1)
        """
    lab.write(model, "seeds = 3" + claim("reward", f"where = {{ step = {step} }}"))
    results = lab.run()
    assert results.curves.reward.tolist()[3:6] == [100, 30, 15]
    assert results.verdicts.estimate[0] == pytest.approx(expected)
    assert f"{expected}.0" in Path("results/mine/tables/final_metrics.md").read_text()


def test_seeds_that_report_at_different_steps_are_averaged_on_common_ones(saved):
    model = """
        def train(seed):
            for step in range(1 + seed, 400, 4):
                yield {"step": step, "ret": 100 * (seed % 2)}
        """
    lab.write(model, "seeds = 4")
    lab.run()
    assert set(saved["ret_curves"].axes[0].lines[0].get_ydata()) == {50}
    assert "different steps" in Path("results/mine/figures/ret_curves.txt").read_text()


def test_common_steps_keep_a_straight_line_straight():
    steps = [np.cumsum(np.random.default_rng(seed).integers(1, 90, 500)) for seed in range(3)]
    runs = [
        pd.DataFrame({"run": seed, "step": own, "y": 2.0 * own}) for seed, own in enumerate(steps)
    ]
    common, _ = on_common_steps(pd.concat(runs, ignore_index=True))
    inner = common[common.step.between(common.step.min(), common.step.max(), "neither")]
    assert (set(common.groupby("step").size()), np.allclose(inner.y, 2 * inner.step)) == ({3}, True)


def test_text_that_is_not_utf_8_still_gives_a_report(replicate):
    lab.write('import os\ndef train(seed): return {"x": 1, "name": os.fsdecode(b"caf\\xe9")}')
    assert replicate("run", "lab/mine.toml")[0] == replicate("report")[0] == 0


def tutorial(name, options, rest):
    shutil.copy(SCRIPTS / name, name)
    study(rest, command=f"python {name} {options}")
    return run()


def logged(replicate, run_id, pattern):
    return [float(text) for text in re.findall(pattern, replicate("logs", run_id)[1])]


@pytest.mark.slow
def test_a_summary_writer_with_uneven_episodes():
    results = tutorial(
        "episodes.py", "--gain {gain} --seed {seed}", "seeds = 3\ngrid.gain = [1, 2]"
    )
    curves = results.curves
    assert results.metrics == ["charts/episodic_return"]
    assert (
        curves["charts/episodic_return"].tolist()
        == (curves.gain * curves.step + curves.seed).tolist()
    )
    assert curves.groupby("run_id").step.max().min() >= 2000


@pytest.mark.slow
def test_lightning_under_hydra_whose_exception_is_named(replicate):
    Path("conf").mkdir()
    Path("conf/config.yaml").write_text("slowness: 1\nseed: 0\nepochs: 3\n")
    results = tutorial("lightning_hydra.py", "slowness={s} seed={seed}", "grid.s = [50, 0]")
    well, failed = results.runs.itertuples()
    curve = results.curves.query("s == 50")
    assert curve.val_loss.dropna().tolist() == pytest.approx(
        logged(replicate, well.run_id, r"validated (\S+)")
    )
    assert curve.step[curve.train_loss.notna()].tolist() == list(range(4, 30, 5))
    assert failed.error.endswith("ZeroDivisionError: division by zero")


@pytest.mark.slow
def test_the_trainer(replicate):
    results = tutorial("trainer.py", "--lr {lr} --epochs 2 --seed {seed}", "grid.lr = [0.01]")
    printed = logged(replicate, results.runs.run_id[0], r"'eval_loss': '?([\d.]+)")
    assert results.curves.eval_loss.dropna().tolist() == pytest.approx(printed, abs=1e-3)
    assert (results.curves.step.tolist(), math.isfinite(results.runs.loss[0])) == (
        [10, 20, 30, 40],
        True,
    )
