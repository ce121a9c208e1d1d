"""`replicate rerun --pdb`."""

import pdb
import sys
from typing import Any

from trainables.own.code_copy import CodeCopy


def debug(error: BaseException, explanation: str, copy: CodeCopy | None) -> None:
    """Stop where the error was raised, showing the user's paths and not the copy's."""

    class Debugger(pdb.Pdb):
        def format_stack_entry(self, *arguments: Any, **options: Any) -> str:
            entry = super().format_stack_entry(*arguments, **options)
            return copy.in_users_terms(entry) if copy else entry

    print(explanation, file=sys.stderr)
    debugger = Debugger()
    debugger.reset()
    debugger.interaction(None, error.__traceback__)
