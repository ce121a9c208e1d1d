"""Says why a run failed, in terms of the user's files. The last line is the summary."""

import re
import signal
import sys
import traceback
from typing import Any

from trainables.own.code_copy import CodeCopy
from trainables.own.command import PROMPT
from trainables.own.locations import OUR_ROOT, is_copy, is_users

SERVICE_FILES = tuple(
    f"{OUR_ROOT}/trainables/{part}" for part in ("worker/", "own/", "reads/", "processes")
)
LINES_IN_ERROR = 20
EXCEPTION = re.compile(r"(\[rank\d+\]: )?[\w.]*(Error|Exception)(:|$)")


def explain_exception(error: BaseException, copy: CodeCopy | None) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [one for one in report.stack if not one.filename.startswith(SERVICE_FILES)]
    text = "".join(report.format()).rstrip()
    return copy.in_users_terms(text) if copy else text


def explain_exit(status: int, log: str) -> str:
    """Explain a command's error by the end of its output, and by its exception if it shows one."""
    lines = [
        line
        for line in log[-(2**14) :].splitlines()
        if line.strip() and not line.startswith(PROMPT)
    ]
    last = lines[-LINES_IN_ERROR:] or ["it printed nothing"]
    exceptions = [line for line in lines if EXCEPTION.match(line)]
    cause = (exceptions or last)[-1]
    return "\n".join(
        [
            *(last[:-1] if cause == last[-1] else last),
            f"The command exited with status {status}: {cause}",
        ]
    )


def explain_death(status: int, crash_report: str, timeout: float | None) -> str:
    """Explain a process that ended before its run did. `crash_report` is faulthandler's."""
    if timeout:
        cause = f"The run took longer than its timeout of {timeout:g} s, and was stopped"
    elif status == -signal.SIGKILL:
        cause = "The run was killed by SIGKILL, as happens when memory runs out"
    elif status < 0:
        name = next((one.name for one in signal.Signals if one == -status), f"signal {-status}")
        cause = f"The run was killed by {name}"
    else:
        cause = f"The run's process exited with status {status}, and gave no result"

    stack = crash_report.rpartition("Current thread")[2]
    frames = re.findall(r'File "(.*)", line (\d+) in (.*)', stack.partition("\n\n")[0])
    frames = [frame for frame in frames if not frame[0].startswith((*SERVICE_FILES, "<"))]
    if not frames:
        return f"{cause}."
    users = [frame for frame in frames if is_copy(frame[0]) or is_users(frame[0])]
    file, line, _ = (users or frames)[0]
    lines = ['  File "{}", line {}, in {}'.format(*frame) for frame in reversed(frames)]
    summary = f"{cause} at {file}, line {line}."
    return "\n".join(["Traceback (most recent call last):", *lines, summary])


def debug(error: BaseException, explanation: str, copy: CodeCopy | None) -> None:
    """Open the debugger where the error was raised, with the user's paths and not the copy's."""
    import pdb

    class Debugger(pdb.Pdb):
        def format_stack_entry(self, *arguments: Any, **options: Any) -> str:
            entry = super().format_stack_entry(*arguments, **options)
            return copy.in_users_terms(entry) if copy else entry

    print(explanation, file=sys.stderr)
    debugger = Debugger()
    debugger.reset()
    debugger.interaction(None, error.__traceback__)
