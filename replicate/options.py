"""What a user asked for, on the command line or from Python."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from replicate.resources import Request
from wordlearn_io.errors import InputError


@dataclass(frozen=True)
class Order:
    study: str
    seeds: int | None
    values: Mapping[str, list[Any]]
    data: str | None
    store: str
    name: str | None
    request: Request
    dry_run: bool = False
    keep_models: bool = False
    checkpoint_seconds: float = 60
    wait_for_store: float = 300

    def __post_init__(self) -> None:
        for option in ("checkpoint_seconds", "wait_for_store"):
            if not (seconds := getattr(self, option)) >= 0:
                raise InputError(f"--{option.replace('_', '-')} must be 0 or more; got {seconds}.")

    @property
    def folder_name(self) -> str:
        return Path(self.study).stem if self.name is None else self.name

    def command(self) -> str:
        """The command that repeats the results, on whatever resources."""
        words = ["replicate", "run", self.study]
        for key, values in self.values.items():
            words += ["--set", f"{key}={','.join(map(str, values))}"]
        options = {"--seeds": self.seeds, "--data": self.data, "--name": self.name}
        options["--store"] = None if self.store == "results" else self.store
        for option, value in options.items():
            words += [] if value is None else [option, str(value)]
        return shlex.join(words + ["--keep-models"] * self.keep_models)


def parse_assignments(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """Each --set KEY=V[,V...]."""
    parsed: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        values = [Typed(value.strip()) for value in text.split(",")]
        if not (key and equals and all(values)):
            raise InputError(f"--set takes KEY=VALUE or KEY=VALUE,VALUE,...; got {assignment!r}.")
        if key in parsed:
            raise InputError(f"--set names {key} twice. List its values once: --set {key}=A,B")
        parsed[key] = values
    return parsed


class Typed(str):
    """Text from the command line, which may stand for a number or a switch."""
