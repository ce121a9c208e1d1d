"""The one error that is the user's to fix, and the wording of messages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

INSTALL = {
    "speech": "pip install -c constraints.txt -e '.[speech]'",
    "synthesis": "pip install -c constraints.txt -e '.[synthesis]'",
    "pictures": "make .venv-pictures, and use .venv-pictures/bin/replicate for this command",
}


class InputError(Exception):
    """Bad input. The message names the cause; the command line exits with status 2."""


def unknown_name(kind: str, name: str, valid: Iterable[str]) -> InputError:
    choices = list(valid)
    nearest = get_close_matches(name.lower(), choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"unknown {kind} {name!r}.{hint} Valid: {', '.join(choices) or 'none'}.")


def suggest(name: str, valid: Iterable[object]) -> str:
    """Return a remark that names the nearest valid name, if any is near."""
    choices = {str(choice).lower(): choice for choice in valid}
    nearest = get_close_matches(name.lower(), choices, n=1, cutoff=0.8)
    return f"; did you mean {choices[nearest[0]]}?" if nearest else ""


def list_problems(headline: str, problems: Sequence[str], shown: int = 20) -> InputError:
    if len(problems) == 1:
        return InputError(f"{headline} {problems[0]}")
    lines = [f"  {problem}" for problem in problems[:shown]]
    if len(problems) > shown:
        lines.append(f"  and {len(problems) - shown} more")
    return InputError("\n".join([headline, *lines]))


def last_line(text: str) -> str:
    """Return the line that sums up a traceback."""
    return text.strip().rpartition("\n")[2]


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count} {noun}s"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}. In the project's folder, run: {INSTALL[extra]}"
        ) from error
