"""A user's function as a model."""

import subprocess
import sys
from pathlib import Path

import pytest

import replicate as api
from tests.lab import run, write
from tests.processes import quiet_ray_environment

pytestmark = pytest.mark.usefixtures("replicate", "saved", "computed")


def test_ten_lines_get_tables_curves_figures_verdicts_and_a_report(saved):
    write(
        "import numpy as np\n"
        "def train(seed, width, lambda_=0.5, kind='a/b'):\n"
        "    for epoch in range(3):\n"
        "        yield {'loss': np.float32(1 / (epoch + width)) + seed / 100}\n",
        'seeds = 6\n[grid]\nwidth = [1, 2.5, 1.0]\n[[claims]]\nclaim = "Wider is better"\n'
        'kind = "beats"\nmetric = "loss"\nbetter = "lower"\na = { width = 2.5 }\nb = { width = 1 }',
    )
    found = run()
    assert (
        found.runs[["width", "lambda", "kind"]].values.tolist()
        == [[1, 0.5, "a/b"], [2.5, 0.5, "a/b"]] * 6
    )
    assert found.runs.loss[0] == pytest.approx(1 / 3)
    assert found.curves.step.tolist() == [1, 2, 3] * 12
    assert found.verdicts.verdict.tolist() == ["supported"]
    assert list(saved["loss_final"].axes[0].lines[0].get_ydata()) == pytest.approx(
        found.runs.groupby("width").loss.mean().tolist()
    )
    assert "loss_curves" in saved
    assert "Wider is better" in Path(found.folder, "report.html").read_text(encoding="utf-8")


def test_an_edit_to_anything_it_imports_or_includes_is_a_new_model_and_no_other_edit_is(computed):
    model = (
        "from parts import inner\n"
        "def train(seed):\n"
        "    import late\n"
        "    return {'score': inner.X + late.Y + int(open('z.txt').read())}\n"
    )
    files = {"parts/inner.py": "from .deep import X", "parts/deep.py": "X = 1", "late.py": "Y = 10"}
    write(model, 'include = ["*.txt"]', **files, **{"z.txt": "100", "plots.py": "print(1)"})
    scores = [run().runs.score.item()]
    for name, text in (("parts/deep.py", "X = 2"), ("late.py", "Y = 20"), ("z.txt", "200")):
        Path("lab", name).write_text(text)
        scores.append(run().runs.score.item())
    assert (scores, len(computed)) == ([111, 112, 122, 222], 4)

    Path("lab/plots.py").write_text("print(2)")
    Path("lab/my model.py").write_text(f"# é\n{model}", encoding="utf-8-sig", newline="\r\n")
    Path("lab").rename("moved")
    api.run("moved/mine.toml")
    assert len(computed) == 4


def test_a_package_elsewhere_is_part_of_the_model_too(monkeypatch, computed):
    write("", **{"../site/kit/__init__.py": "", "../site/kit/tools.py": "X = 1"})
    Path("site/kit/net.py").write_text(
        "from . import tools\ndef train(seed): return {'x': tools.X}"
    )
    Path("lab/mine.toml").write_text('model = "kit.net:train"')
    monkeypatch.syspath_prepend("site")
    before = run().runs.run_id.item()
    Path("site/kit/tools.py").write_text("X = 22")
    assert run().runs.run_id.item() != before


def test_include_hashes_all_that_it_matches_but_results_and_the_study(computed):
    files = {"code/a.b.py": "1", "analysis/helper.py": "X = 1"}
    write("def train(seed): return {'x': 1}", 'include = ["*"]', **files)
    for edit in ("mine.toml", "mine.toml", "code/a.b.py"):
        with Path("lab", edit).open("a") as file:
            file.write("\n")
        run(store="lab/results")
    assert len(computed) == 2


def test_an_overflow_is_a_divergence():
    write("def train(seed): return {'loss': 1e200 ** 2}")
    assert run().runs.status.item() == "diverged"


def test_the_data_files_content_is_part_of_a_runs_id(replicate, computed):
    write("def train(seed, data): return {'score': int(data.read_text())}", 'data = "é n.txt"')
    for text in ("1", "2", "1"):
        Path("lab/é n.txt").write_text(text)
        assert run().runs.score.item() == int(text)
    Path("same.txt").write_text("2")
    found = run(data="same.txt")
    assert (found.runs.score.item(), len(computed)) == (2, 2)
    assert replicate("rerun", found.runs.run_id.item(), "--data", "same.txt")[0] == 0


def test_values_keep_their_kind_and_one_spelling(replicate, computed):
    write(
        "def train(seed, word='x', **others): return {'length': len(word)}",
        '[grid]\nword = ["NA", "null", "007", "\\""]\nn = [2]\nrate = [0.5]\non = [true]',
    )
    assert run().runs.word.tolist() == ["NA", "null", "007", '"']
    same = ["--set", "word=007", "--set", "n=2", "--set", "rate=.50", "--set", "on=true"]
    assert replicate("run", "lab/mine.toml", *same)[0] == 0
    assert len(computed) == 4


def test_status_and_report_need_no_code_and_a_non_finite_metric_diverges(replicate):
    write(
        "def train(seed):\n    yield {'loss': 1}\n    yield {'loss': 1e999 if seed else 0}",
        "seeds = 2",
    )
    found = run()
    Path("lab/my model.py").unlink()
    assert found.runs.status.tolist() == ["ok", "diverged"]
    assert found.runs.error[1] == "the final loss is inf"
    assert replicate("report")[0] == 0


@pytest.mark.parametrize(
    ("model", "study", "cause"),
    [
        ("def trian(seed): pass", "", "Did you mean 'trian'?"),
        ("def train(seed:\n", "", "my model.py, line 1"),
        ("\nimport nothing_here", "", "(my model.py, line 2): ModuleNotFoundError"),
        ("def train(x): pass", "", "an argument named seed"),
        ("def train(seed, rate): pass", "", "needs rate"),
        ("def train(seed, rate=1): pass", "[fixed]\nrte = 2", "Did you mean 'rate'?"),
        ("def train(seed, n: int): pass", "[fixed]\nn = 2.5", "n should be a valid integer"),
        ("def train(seed, n): pass", '[grid]\nn = [1, "a"]', "n mixes"),
        ("def train(seed, status): pass", "[fixed]\nstatus = 1", "cannot be called status"),
        ("def train(seed): return {'error': 1}", "", "'final_error'"),
        ("def train(seed): return {'Seconds': 1}", "", "a column seconds"),
        ("def train(seed, N=1, n=2): pass", "", "cannot be called n"),
        ("def train(seed, n=2): return {'N': 1}", "", "metric 'N'"),
        ("def train(seed, data): pass", "", "takes data"),
        ("def train(seed): pass", 'data = "mine.toml"', "no argument named data"),
        ("def train(seed): pass", 'include = ["*.csv"]', "matches '*.csv'"),
        ("def train(seed): pass", 'include = ["**.csv"]', "is no pattern"),
        ("def train(seed, x: float | None = None): pass", '[fixed]\nx = "a"', "a valid number"),
        ("from analysis import helper\n1 / helper.X", "", "line 2): ZeroDivisionError"),
        (
            "def train(seed): return {'loss': 1}",
            '[[claims]]\nclaim = "c"\nkind = "about"\nmetric = "los"\nvalue = 1\nmargin = 1',
            "Did you mean 'loss'?",
        ),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(replicate, model, study, cause):
    write(model, study, **{"analysis/helper.py": "X = 0"})
    status, printed = replicate("run", "lab/mine.toml")
    assert (status, printed.count("\n")) == (2, 1)
    assert cause in printed
    assert not Path("results").exists()


def test_a_result_that_is_no_dict_of_numbers_fails_with_the_reason():
    write("def train(seed): return [0.5, {'label': ['cat']}][seed]", "seeds = 2")
    first, second = run().runs.error
    assert "must give a dict of numbers; got 0.5" in first
    assert "label must be a number or text; got ['cat']" in second


def test_a_class_that_sets_a_version_keeps_its_ids_and_an_edit_is_still_seen(computed):
    text = "from tests.toy_model import ToyModel\nclass train(ToyModel):\n    version = 1\n"
    ids = []
    for edit in ("", "    unused = 1", "    version = 2"):
        write(text + edit, "[fixed]\nx = 3")
        ids.append(run().runs.run_id.item())
    assert (ids[0] == ids[1] != ids[2], len(computed)) == (True, 3)


def test_a_value_arrives_as_it_is_written_unless_an_annotation_says_otherwise():
    write(
        "def train(seed, n: int, start=1):\n"
        "    return {'is_float': type(start) is float, 'is_int': type(n) is int}",
        "[fixed]\nn = 2.0\n[grid]\nstart = [0.5, 1.0, 2]",
    )
    assert run().runs[["is_float", "is_int"]].values.tolist() == [[1, 1], [1, 1], [0, 1]]


@pytest.mark.parametrize(("first", "second"), [("n", "mean"), ("margin", "sem"), ("y", "x")])
def test_an_axis_may_have_the_name_of_a_statistic(saved, first, second):
    write(
        "def train(seed, **given): yield {'series': sum(given.values()) + seed}",
        f"seeds = 3\n[grid]\n{first} = [10, 20]\n{second} = [1, 2]",
    )
    assert run().is_complete
    assert list(saved["series_final"].axes[0].lines[0].get_ydata()) == [12, 22]


def test_a_claim_on_a_metric_that_only_some_conditions_give_is_judged(replicate):
    claim = '[[claims]]\nclaim = "c"\nkind = "about"\nwhere = { on = true }\nvalue = 1\nmargin = 1'
    model = "def train(seed, on): return dict(extra=1 + seed / 99) if on else dict(loss=0)"
    write(model, f'seeds = 4\n[grid]\non = [false, true]\n{claim}\nmetric = "extra"')
    assert run().verdicts.verdict.item() == run().verdicts.verdict.item() == "supported"
    write(model, f'seeds = 5\n[grid]\non = [false, true]\n{claim}\nmetric = "exta"')
    assert "Did you mean 'extra'?" in replicate("run", "lab/mine.toml")[1]


def test_a_shipped_name_beside_an_edited_copy_is_refused(replicate):
    replicate("init")
    assert replicate("run", "adaptive_theta", "--dry-run")[0] == 0
    with Path("adaptive_theta.py").open("a") as model:
        model.write("TEST_EVERY = 10")
    status, printed = replicate("run", "adaptive_theta")
    assert status == 2
    assert "your adaptive_theta.toml or the shipped study" in printed


def test_init_copies_the_example_and_overwrites_nothing(replicate):
    assert replicate("init")[0] == 0
    Path("adaptive_theta.py").write_text("mine")
    assert replicate("init")[0] == 2
    assert Path("adaptive_theta.py").read_text() == "mine"
    assert replicate("init", "theta_lambda_robustness", "new folder")[0] == 0
    assert (
        "2800 to do" in replicate("run", "new folder/theta_lambda_robustness.toml", "--dry-run")[1]
    )


NOTEBOOK = """
import analysis, os, ray, replicate
os.environ["TEST_NODE"] = "7"
ray.init("local", num_cpus=2, include_dashboard=False)
os.environ["TEST_NODE"] = "8"  # which a private Ray would pass on
first = replicate.run("mine.toml", seeds=2)
open("analysis.py", "w").write("X = 22")
second = replicate.run("mine.toml", seeds=2)
assert (first.runs.x.tolist(), second.runs.x.tolist()) == ([1, 1], [22, 22])
assert set(second.runs.node) == {7}
assert ray.get(ray.remote(lambda: 5).remote()) == 5
assert analysis.X == 1
assert replicate.load("results/mine").runs.equals(second.runs)
"""


@pytest.mark.slow
def test_a_notebook_with_its_own_ray_and_analysis_module_runs_a_study_twice(tmp_path):
    write(
        "import analysis, os\ndef train(seed):\n"
        "    node = int(os.environ['TEST_NODE'])\n"
        "    return {'x': analysis.X, 'node': node}",
        **{"analysis.py": "X = 1"},
    )
    with quiet_ray_environment() as environment:
        done = subprocess.run(
            [sys.executable, "-c", NOTEBOOK],
            cwd="lab",
            env=environment,
            capture_output=True,
            text=True,
        )
    assert done.returncode == 0, done.stdout + done.stderr
