"""The `replicate` command. A command's module is imported when it is called, to start quickly."""

import gc
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib.metadata import version

from cyclopts import App, CycloptsError, Parameter

from replicate.cli.console import (
    BAD_INPUT,
    FAILED,
    INTERRUPTED,
    OK,
    err,
    out,
    printing_logs,
    stop_once,
)
from replicate.planning.registry import MODELS
from trainables.errors import InputError

COMMANDS = {
    "run": "Compute the runs of a study that the store lacks, and write its report.",
    "judge": "Judge claims on a table of results from anywhere.",
    "status": "Show how far the store's studies have come.",
    "report": "Rebuild a study's tables, verdicts and report.",
    "logs": "Show what a run printed.",
    "rerun": "Compute a stored run again, and compare the results.",
    "export": "Write one folder from which a colleague can repeat a study.",
    "prune": "List or delete the files that no study uses any more.",
    "init": "Copy a shipped study, such as an example, for editing.",
    "list": "List the shipped studies, and each model's parameters.",
}

app = App(
    name="replicate",
    help="Sweeps and many-seed replications on Ray Tune, with a verdict on each claim.",
    version=lambda: version("wordlearn-replicate"),
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for name, summary in COMMANDS.items():
    app.command(f"replicate.cli.{name}:command", name=name, help=summary)
prepare = app.command(App(name="prepare", help="Turn raw material into a data set for --data."))
for entry in MODELS.values():
    for name, function in entry.prepare.items():
        prepare.command(function, name=name, help=f"Make a {name.replace('-', ' ')} data set.")


def execute(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    return exit_status(partial(app, arguments, exit_on_error=False, print_error=False, console=out))


def exit_status(command: Callable[[], int | None]) -> int:
    """Call a command, and turn what it raises into a message and a status."""
    try:
        with printing_logs():
            return command() or OK
    except (InputError, CycloptsError) as error:
        err.print(f"error: {error}", style="red")
        return BAD_INPUT
    except OSError as error:
        err.print(f"error: {error}", style="red")
        return FAILED
    except KeyboardInterrupt:
        return INTERRUPTED


def _hang_up(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the shell passes on a second
    stop_once()


def main(*command: str) -> None:
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # θ in an ASCII locale
    # SLURM and `ray job stop` send SIGTERM where a user presses Ctrl-C.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, _hang_up)
    status = execute([*command, *sys.argv[1:]])
    # An interrupt within an `exec`, as in many imports, makes `python -m` end by SIGINT even if
    # it was handled. Another `exec` undoes that.
    exec("")
    gc.freeze()  # or Python would search every library's objects for garbage on its way out
    sys.exit(status)
