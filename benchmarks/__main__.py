"""Runs every benchmark, or those named. Use an idle machine.

python -m benchmarks [NAME ...]
"""

import subprocess
import sys

NAMES = (
    "nmf",
    "curiosity",
    "isolation",
    "observing",
    "reading",
    "large_files",
    "interruptions",
    "small",
    "startup",
    "judge",
    "scale",
    "tenfold",
    "workers",
    "peers",
    "search",
    "stopping",
    "error_rates",
    "across",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"unknown benchmark {min(unknown)}. Valid: {', '.join(NAMES)}.")
    for name in sys.argv[1:] or NAMES:
        print(f"\n== {name}", flush=True)
        subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=True)
