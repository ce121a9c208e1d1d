"""Runs a study on a cluster's head. The arguments are those of `replicate run`.

    ray submit deploy/lab.yaml deploy/submit.py -- theta_lambda --store s3://BUCKET/results

The study runs detached and writes to a log, which this script follows. So it goes on when the
connection drops, and stops on Ctrl-C.
"""

import signal
import subprocess
import sys
import time
from pathlib import Path

NO_STORE = (
    "error: name a store, such as --store s3://BUCKET/results. The default would lie on the "
    "head's disk, which may go with the cluster."
)


def main(arguments: list[str]) -> int:
    options = {argument.partition("=")[0] for argument in arguments}
    if not options & {"--store", "--help"}:
        print(NO_STORE, file=sys.stderr)
        return 2
    if "--address" not in options:
        arguments = [*arguments, "--address", "auto"]

    log = Path.home() / "wordlearn-logs" / f"{time.strftime('%Y%m%dT%H%M%S')}.log"
    log.parent.mkdir(exist_ok=True)
    print(f"The study goes on if this connection drops. Its log, on the head: {log}", flush=True)
    with log.open("ab") as sink, log.open("rb") as source:
        study = subprocess.Popen(
            [sys.executable, "-P", "-u", "-m", "replicate.grid", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
        )
        signal.signal(signal.SIGINT, lambda number, _: study.send_signal(number))
        status = None
        while status is None:
            time.sleep(0.2)
            status = study.poll()
            sys.stdout.buffer.write(source.read())
            sys.stdout.flush()
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
