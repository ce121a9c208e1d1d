"""A command line as a model: its placeholders, and the metrics in its output."""

import json
import re
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from trainables.contract import RESERVED, Run
from trainables.own.curve import Curve
from trainables.own.program import CommandError, output_lines, python_target
from trainables.own.signature import Argument, Signature
from trainables.own.step_log import ITEMS_PREFIX
from trainables.values import Scalar, Value, flattened

# {name}, or {name:--flag} for a switch. Doubled braces stand for themselves.
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^\W\d][\w.-]*)(?::([^{}]+))?\}")
GROUP = re.compile(r"(?<!\\)\((?!\?)((?:[^()]|\(\?:[^()]*\))*)\)")
NUMBER = r"(?i:[-+]?(?:\b(?:nan|inf)\b|(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))"
ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")


class Command:
    """What a study's `command` becomes in the module that is generated for it."""

    def __init__(
        self, words: Sequence[str], patterns: Mapping[str, str], executables: Sequence[str]
    ) -> None:
        self._words, self.python_target = words, python_target(words)
        self._patterns = {name: _widened(pattern) for name, pattern in patterns.items()}
        for name in executables:  # a copy has only a file's content
            Path(name).chmod(0o755)

    def signature(self) -> Signature:
        names = placeholders(self._words)
        arguments = {name: Argument(is_required=True) for name in names}
        arguments.pop("seed", None)
        if not arguments.pop("data", None):
            return Signature(arguments, False, "none", None)
        # As the value of an option it can be left out, and the script then takes its default.
        pairs = pairwise(["", *self._words])
        is_option = all(a.startswith("-") and b == "{data}" for a, b in pairs if "{data}" in b)
        return Signature(arguments, False, "optional" if is_option else "required", None)

    def __call__(self, run: Run[Any], data: Path | None, curve: Curve, on_gpu: bool) -> None:
        words = fill_in(
            self._words, {**run.parameters, "seed": run.seed, "data": str(data) if data else None}
        )
        print(f"$ {shlex.join(words)}", flush=True)
        reader = _OutputReader(self._patterns, {*run.parameters, "seed"}, curve)
        with closing(output_lines(words, on_gpu)) as lines:
            for line in lines:
                reader.read(ESCAPE_SEQUENCE.sub("", line))
        if curve.is_empty:
            raise CommandError(
                "The command printed no metric. Have it print a line such as "
                '{"loss": 0.3}, or give the study [metrics] patterns that match its output.'
            )


def _widened(pattern: str) -> re.Pattern[str]:
    r"""Let a group for decimals, such as ([\d.]+), take any number. It would read 2e-05 as 2."""

    def widen(group: re.Match[str]) -> str:
        with suppress(re.error):
            if re.fullmatch(group[1], "0.5") and not re.fullmatch(group[1], "text"):
                return f"({NUMBER}|{group[1]})"
        return group[0]

    return re.compile(GROUP.sub(widen, pattern, count=1))


def placeholders(words: Sequence[str]) -> list[str]:
    found = (match[1] for word in words for match in PLACEHOLDER.finditer(word))
    return list(dict.fromkeys(filter(None, found)))


def fill_in(words: Sequence[str], values: Mapping[str, Value]) -> list[str]:
    """Put the values in. docs/commands.md has the rules for lists, None and switches."""

    def replace(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0][0]
        if match[2]:
            return match[2] if values[match[1]] else ""
        return _spell(values[match[1]])

    filled: list[str] = []
    for before, word in zip(["", *words], words, strict=False):
        whole = PLACEHOLDER.fullmatch(word)
        value = values[whole[1]] if whole and whole[1] else ""
        if whole and whole[2]:
            filled += [whole[2]] if value else []
        elif isinstance(value, tuple):
            filled += map(_spell, value)
        elif value is None:
            if before.startswith("-") and not placeholders([before]):
                filled.pop()
        elif not (word.startswith("-") and None in map(values.get, placeholders([word]))):
            filled.append(PLACEHOLDER.sub(replace, word))
    return filled


def _spell(value: Value) -> str:
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


class _OutputReader:
    """Finds the metrics in one run's lines."""

    def __init__(self, patterns: Mapping[str, re.Pattern[str]], given: set[str], curve: Curve):
        self._patterns, self._given, self._curve = dict(patterns), given, curve
        self._step_pattern = self._patterns.pop("step", None)
        self._step: Any = None
        self._matches: Counter[str] = Counter()

    def read(self, line: str) -> None:
        if line.startswith(ITEMS_PREFIX):
            self._curve.add_items(json.loads(line.removeprefix(ITEMS_PREFIX)))
            return
        if self._step_pattern and (match := self._step_pattern.search(line)):
            self._step = _as_number(match[1])
        found = [
            (name, match[1])
            for name, pattern in self._patterns.items()
            for match in pattern.finditer(line)
            if match[1] is not None
        ]
        for name, text in found:
            self._matches[name] += 1
            unnumbered = 0 if self._step_pattern else self._matches[name]
            step = unnumbered if self._step is None else self._step
            self._curve.add_step({"step": step, name: _as_number(text)})
        if not found and (row := self._json_row(line)):
            self._curve.add_step(row)

    def _json_row(self, line: str) -> dict[str, Any]:
        """Leave out what only repeats the run's parameters, and what a table cannot hold."""
        row = None
        with suppress(ValueError):
            row = json.loads(line) if line.lstrip().startswith("{") else None
        return {
            f"reported_{name}" if name.lower() in RESERVED - {"step"} else name: value
            for name, value in flattened(row or {}).items()
            if isinstance(value, Scalar) and name not in self._given
        }


def _as_number(text: str) -> float | str:
    with suppress(ValueError):
        return float(text.rstrip(",;.%"))
    return text
