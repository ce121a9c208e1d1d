"""How reading a command's metrics grows with its output, and what a new pattern costs."""

import json
import tempfile
import time
from pathlib import Path

from benchmarks.commands import REPLICATE, measure
from trainables.own.command import Command
from trainables.own.reading import Files, MetricReader

OUTPUTS = {
    "3 MB without a line end": lambda times: "x" * 3_000_000 * times,
    "10,000 lines with a metric": lambda times: "Epoch 1 loss 0.5\n" * 10_000 * times,
    "500 metrics at 10 steps": lambda times: (
        10 * (json.dumps({f"m{n}": n for n in range(500 * times)}) + "\n")
    ),
}
SCRIPT = "for n in $(seq 200); do echo loss $n acc $1; done"


def seconds_to_read(text):
    output, began = f"$ x\n{text}".encode(), time.perf_counter()
    reader = MetricReader(Command(["x"], {"loss": r"loss (\S+)"}), [])
    for start in range(0, len(output), 2**16):
        reader.feed(output[start : start + 2**16])
    reader.result(Files({}, bytes), wants_curve=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    for name, make in OUTPUTS.items():
        usual, tenfold = (seconds_to_read(make(times)) for times in (1, 10))
        print(f"{name}: {usual:.2f} s; ten times as much: {tenfold:.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "t.sh").write_text(SCRIPT)
        study = "command = 'sh t.sh {seed}'\nseeds = 1000\n[metrics]\nloss = 'loss (\\S+)'\n"
        for what, text in (("training", study), ("a new pattern", study + "acc = 'acc (\\S+)'")):
            Path(folder, "s.toml").write_text(text)
            seconds = measure(REPLICATE, "run", "s.toml", cwd=folder).seconds
            print(f"1,000 runs of 200 lines, {what}: {seconds:.1f} s")
