"""The one error that is the user's to fix."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(Exception):
    """Bad input. The message names the cause; the command line exits with status 2."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    choices = list(valid)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Valid: {', '.join(choices) or 'none'}.")


def list_problems(headline: str, problems: Sequence[str], shown: int = 20) -> InputError:
    if len(problems) == 1:
        return InputError(f"{headline} {problems[0]}")
    lines = [f"  {problem}" for problem in problems[:shown]]
    if len(problems) > shown:
        lines.append(f"  and {len(problems) - shown} more")
    return InputError("\n".join([headline, *lines]))
