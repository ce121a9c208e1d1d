"""A command line as a model, and its placeholders."""

import json
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn

from trainables.contract import Run
from trainables.hashing import hash_bytes
from trainables.own.program import become, python_target
from trainables.own.signature import Argument, Signature
from trainables.values import Value, frozen

# {name}, or {name:--flag} for a switch. Doubled braces stand for themselves.
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^\W\d][\w.-]*)(?::([^{}]+))?\}")
OURS = ("seed", "data", "resumed")  # the placeholders that need no parameter
PROMPT = "$ "  # starts the line of a log after which the command's output begins


@dataclass(frozen=True)
class Command:
    """A study's command, and how its metrics are read. Stored modules construct it by position."""

    words: Sequence[str]
    patterns: Mapping[str, str] = field(default_factory=dict)
    executables: Sequence[str] = ()
    metrics_from: Sequence[str] = ()

    @property
    def python_target(self) -> list[str]:
        return python_target(self.words)

    @property
    def reading(self) -> str:
        """Hash how its metrics are read."""
        return hash_bytes(json.dumps([self.patterns, self.metrics_from], sort_keys=True).encode())

    def signature(self) -> Signature:
        names = placeholders(self.words)
        arguments = {name: Argument(is_required=name != "resumed") for name in names}
        arguments.pop("seed", None)
        if not arguments.pop("data", None):
            return Signature(arguments, False, "none", None)
        # As the value of an option it can be left out, and the script then takes its default.
        pairs = pairwise(["", *self.words])
        is_option = all(a.startswith("-") and b == "{data}" for a, b in pairs if "{data}" in b)
        return Signature(arguments, False, "optional" if is_option else "required", None)

    def identity(self, parameters: Mapping[str, Any], seed: int, data_hash: str, code: int) -> str:
        """Hash a run's arguments, however they were spelt, with its seed, data and code."""
        words = self._filled(parameters, seed, "{data}" if int(data_hash, 16) else None, False)
        return hash_bytes(json.dumps([words, seed, data_hash, code]).encode())[:16]

    def prepare(self) -> None:
        for name in self.executables:  # a copy has only a file's content
            Path(name).chmod(0o755)

    def start(self, run: Run[Any], data: Path | None, is_resumed: bool, may_fork: bool) -> NoReturn:
        """Turn this process into the run's program."""
        words = self._filled(run.parameters, run.seed, str(data) if data else None, is_resumed)
        print(PROMPT + " ".join(shlex.join(words).splitlines()), flush=True)
        become(words, may_fork)

    def _filled(
        self, parameters: Mapping[str, Value], seed: int, data: str | None, is_resumed: bool
    ) -> list[str]:
        values = {name: frozen(value) for name, value in parameters.items()}
        return fill_in(self.words, {"resumed": is_resumed, **values, "seed": seed, "data": data})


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
