"""The forest plot, the comparisons, and the files that go into a paper."""

import subprocess
from io import BytesIO
from pathlib import Path

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from replicate.reporting import plotting
from replicate.reporting.outputs import Outputs
from replicate.reporting.text_tables import number_format
from tests import needs
from tests.lab import run, write

MODEL = """
import random
def train(seed, size, depth, rate=0.1):
    return {f"m{n}": 10**n * (rate + rate * random.random()) for n in range(8)}
"""
STUDY = """
seeds = 5
caveat = "A toy."
[grid]
size = ["small", "large", "huge"]
depth = [3, 1, 2]
[variants]
"slow" = {}
"fast" = { rate = 0.5 }
[[claims]]
claim = "[1] θ ≪ λ & 5% of <fast_runs> gain “more”, ± × #1"
kind = "beats"
metric = "m1"
margin = 1
mean_over = ["size", "depth"]
a = { variant = "fast" }
b = { variant = "slow" }
"""


@pytest.fixture
def found(replicate, computed, saved):
    write(MODEL, STUDY)
    return run()


def test_compared_variants_share_a_figure_with_every_seed_under_a_forest_plot(found, saved):
    means = found.runs.groupby(["variant", "seed"]).m1.mean()
    (axes,), (verdict,) = saved["compared_m1"].axes, found.verdicts.itertuples()
    assert [label.get_text() for label in axes.get_yticklabels()] == ["slow", "fast"]
    for line, variant in zip(axes.lines, ("slow", "fast"), strict=False):
        assert list(line.get_xdata()) == pytest.approx(means[variant].tolist())

    interval, estimate = saved["verdicts"].axes[0].lines
    assert [*interval.get_xdata(), *estimate.get_xdata()] == [
        verdict.low,
        verdict.high,
        verdict.estimate,
    ]
    page = Path(found.folder, "report.html").read_text(encoding="utf-8")
    assert page.partition("<img alt=")[2].startswith('"Verdicts. ')


def test_tables_keep_the_studys_order_and_say_what_they_leave_out(found):
    text = Path(found.folder, "tables/depth=3/final_metrics.md").read_text(encoding="utf-8")
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in text.splitlines()[2:8]]
    assert [row[:2] for row in rows[:3]] == [
        ["small", "slow"],
        ["small", "fast"],
        ["large", "slow"],
    ]
    assert len({len(row[2].split()[0].partition(".")[2]) for row in rows}) == 1
    assert "Only runs.parquet has m6, m7" in text


def test_the_terminal_has_a_line_per_claim_and_shared_caveats_once(replicate, computed, saved):
    small = ["stimuli=9", "rank=9", "lambda=0,0.4", "theta=0,0.5"]
    options = ["--seeds", 3, *(f"--set={assignment}" for assignment in small)]
    verdicts = (
        replicate("run", "theta_lambda", *options)[1]
        .partition("Verdicts on")[2]
        .partition("Report:")[0]
    )
    assert sum(line.startswith("  ") for line in verdicts.splitlines()) == 23
    assert verdicts.lower().count("chosen to resemble the paper") == 1


def test_the_latex_tables_compile(found):
    pdflatex = needs.program("pdflatex", "TeX Live")
    inputs = "".join(rf"\input{{{path}}}" for path in Path(found.folder).rglob("*.tex"))
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{array,booktabs,longtable}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    done = subprocess.run([pdflatex, "-halt-on-error", "paper.tex"], capture_output=True, input=b"")
    assert (done.returncode, inputs.count("input")) == (0, 5), done.stdout[-2000:]


@pytest.mark.parametrize(
    ("values", "margins", "expected"),
    [
        ([0.9234, 0.5], [0.012, 0.03], "0.923"),
        ([1234.5678, 0.002], [30, 0.0001], "1234.568"),
        ([1.234e-9, 3e-9], [], "1.23e-09"),
        ([1 / 3], [1e-17], "0.3333"),
    ],
)
def test_a_column_has_one_number_of_decimals(values, margins, expected):
    assert format(values[0], number_format(values, margins)) == expected


def test_a_pdf_has_its_caption_beside_it_and_missing_characters_are_named(monkeypatch):
    figure, outputs, drawn = Figure(), Outputs(), {}
    figure.subplots().set_title("損失", loc="left")
    save = Figure.savefig

    def note_texts(figure, file, format, **options):
        drawn[format] = " ".join(text.get_text() for text in figure.findobj(Text))
        save(figure, BytesIO(), format=format, **options)

    monkeypatch.setattr(Figure, "savefig", note_texts)
    plotting.save(figure, outputs, "loss", ["Five seeds."])
    assert ["Five seeds." in drawn[suffix] for suffix in ("pdf", "png")] == [False, True]
    assert "Five seeds. The figures' font lacks 失 損" in outputs.files["figures/loss.txt"].decode()
