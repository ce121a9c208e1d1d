"""`replicate run` on all nodes of a SLURM job. deploy/slurm.sh calls this."""

import os
import sys
from contextlib import ExitStack

from replicate.cli.app import exit_status, main
from replicate.executors.slurm import ray_on_all_nodes


def run_on_all_nodes() -> None:
    with ExitStack() as held:
        if (n_nodes := int(os.environ["SLURM_JOB_NUM_NODES"])) > 1:
            sys.argv += ["--address", held.enter_context(ray_on_all_nodes(n_nodes))]
        main("run")


if __name__ == "__main__":
    sys.exit(exit_status(run_on_all_nodes))
