"""Interrupts a Lightning and a Trainer script at random, and compares with an undisturbed run.

python -m benchmarks.interruptions [lightning] [trainer]
"""

import random
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import replicate
from benchmarks.commands import REPLICATE

ROOT = Path(__file__).parents[1]
MANUAL = (ROOT / "docs/long-runs.md").read_text()
SCRIPTS = {
    "lightning": (re.search(r"```python\n(.*?)```", MANUAL, re.S)[1], "--epochs 250", '["ckpt/*"]'),
    "trainer": (
        (ROOT / "tests/scripts/trainer.py").read_text(),
        "--epochs 250 {resumed:--resume}",
        '["out/checkpoint-*"]',
    ),
}
SIGNALS = [signal.SIGTERM, signal.SIGKILL] * 10


def interrupt(folder, number, rng):
    """Signal the command some time after its run has first been saved. Return whether it ran."""
    manifests = folder / "results/_store/checkpoints"

    def state():
        return [path.stat().st_mtime_ns for path in manifests.glob("*.json")]

    before, command = state(), [REPLICATE, "run", "s.toml", "--checkpoint-seconds", "0.2"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
        while state() == before and process.poll() is None:
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 0.7))
        is_running = process.poll() is None
        process.send_signal(number)
    return is_running


def compare(name):
    script, options, files = SCRIPTS[name]
    with tempfile.TemporaryDirectory() as temporary:
        folder, rng = Path(temporary), random.Random(0)
        (folder / "train.py").write_text(script)
        command = f"python train.py --lr 0.0001 --seed {{seed}} {options}"
        (folder / "s.toml").write_text(f'command = "{command}"\nresume = {files}')
        hits = sum(interrupt(folder, number, rng) for number in rng.sample(SIGNALS, len(SIGNALS)))
        resumed, whole = (
            replicate.run(folder / "s.toml", store=folder / store, quiet=True)
            for store in ("results", "undisturbed")
        )
    names = [one for one in whole.curves if re.fullmatch(r"step|(eval_)?loss", one)]
    is_same = resumed.curves.reindex(columns=names).equals(whole.curves[names])
    print(
        f"{name}: {hits} interruptions, {resumed.runs.resumes[0]} resumes; "
        f"{len(resumed.curves)} of {len(whole.curves)} steps; "
        f"{', '.join(names)} {'identical' if is_same else 'DIFFERENT'}"
    )
    if not is_same:
        print(
            resumed.runs.error[0], resumed.curves[names].merge(whole.curves[names], "outer", "step")
        )


if __name__ == "__main__":
    for name in sys.argv[1:] or SCRIPTS:
        compare(name)
