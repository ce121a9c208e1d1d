"""Ten times the runs, the scenes and the utterances. Each size has a process of its own."""

import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.commands import REPLICATE, measure

TRIVIAL = "def train(seed, x, y):\n    return {'score': x * y + seed}\n"
LONG = """import random
def train(seed, rate):
    for step in range(1, 10_001):
        yield {"loss": rate / step + random.random(), "accuracy": random.random()}
"""


def trivial_runs(seeds):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "trivial.py").write_text(TRIVIAL)
        grid = f"[grid]\nx = {list(range(10))}\ny = {list(range(10))}"
        Path(folder, "many.toml").write_text(f'model = "trivial.py:train"\nseeds = {seeds}\n{grid}')
        steps = [
            measure(REPLICATE, *command, cwd=folder)
            for command in (["run", "many.toml"], ["status"], ["report"])
        ]
        files = list(Path(folder, "results/_store/runs").iterdir())
        size = sum(path.stat().st_size for path in files) / (100 * seeds)
    times = " + ".join(f"{step.seconds:.1f}" for step in steps)
    stored = f"{len(files)} files, {size:.0f} B a run"
    print(f"  {100 * seeds:,} runs: run + status + report {times} s; {stored}")
    return sum(step.seconds for step in steps), max(step.peak_mib for step in steps)


def long_curves():
    """Time the report of 200 curves of 10,000 steps."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "long.py").write_text(LONG)
        study = 'model = "long.py:train"\nseeds = 50\n[grid]\nrate = [1, 2, 3, 4]'
        Path(folder, "long.toml").write_text(study)
        for command in (["run", "long.toml"], ["report"]):
            measured = measure(REPLICATE, *command, cwd=folder)
            cost = f"{measured.seconds:.1f} s, {measured.peak_mib:.0f} MiB"
            print(f"200 curves of 10,000 steps, {command[0]}: {cost}")


def one_run(kind, factor):
    """From a loaded data set to a result; prints seconds and peak MiB."""
    from trainables.contract import Context, Run

    if kind == "scenes":
        from benchmarks.curiosity import paper_sized_scenes
        from trainables.curiosity.model import CuriosityModel

        model, sizes = CuriosityModel(), [(80, 10, 10), (800 * factor, 100 * factor, 100 * factor)]
        cases = [(model.parameters(epochs=1), paper_sized_scenes(own)) for own in sizes]
    else:
        from trainables.nmf.model import NmfModel

        model = NmfModel()
        corpus, _ = model.load_data(None)
        cases = [
            (
                model.parameters(theta=0.8, stimuli=n),
                replace(corpus, utterances=corpus.utterances * copies),
            )
            for n, copies in ((1, 1), (450 * factor, factor))
        ]
    for parameters, data in cases:  # the first warms up
        began = time.process_time()
        next(model.train([Run("", parameters, 0, False)], data, Context()))
    print(time.process_time() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def in_own_process(kind, factor):
    command = [sys.executable, "-m", "benchmarks.scale", kind, factor]
    return tuple(map(float, measure(*command, cwd=Path(__file__).parents[1]).printed.split()))


def show(name, usual, tenfold):
    print(
        f"{name:<28}{usual[0]:6.1f} to {tenfold[0]:6.1f} s ({tenfold[0] / usual[0]:4.1f}×)"
        f"{usual[1]:7.0f} to {tenfold[1]:5.0f} MiB ({tenfold[1] / usual[1]:.1f}×)"
    )


if __name__ == "__main__":
    if sys.argv[1:]:
        one_run(sys.argv[1], int(sys.argv[2]))
    else:
        long_curves()
        show("10,000 to 100,000 runs", trivial_runs(100), trivial_runs(1000))
        show("1,000 to 10,000 scenes", *(in_own_process("scenes", own) for own in (1, 10)))
        show("590 to 5,900 utterances", *(in_own_process("speech", own) for own in (1, 10)))
