"""Study files: their schema, where they are found, and the command line's overrides."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

import search_spaces
from trainables.errors import InputError, unknown_name
from trainables.files import read_text

SHIPPED = Path(search_spaces.__file__).parent


class Study(BaseModel):
    """Parameter values stay as written here; `ParameterRules` checks them against the model."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    model: str
    description: str = ""
    seeds: int = Field(default=1, ge=1)
    fixed: dict[str, Any] = {}
    grid: dict[str, list[Any]] = {}
    # The runs that are tested along the way: those that match an entry. None means all.
    curves: list[dict[str, Any]] | None = None


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.toml"))}


def find_study(name_or_path: str) -> Path:
    path = Path(name_or_path)
    if name_or_path in shipped_studies():
        return shipped_studies()[name_or_path]
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise InputError(f"there is no study file {path}.")
    raise unknown_name("study", name_or_path, shipped_studies())


def read_study(path: Path) -> Study:
    try:
        content = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error
    return _validate(content, str(path))


def override(study: Study, seeds: int | None, assignments: Sequence[str]) -> Study:
    """Apply --seeds and each --set KEY=V[,V...]."""
    fixed, grid = dict(study.fixed), dict(study.grid)
    seen = set()
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        values = [value.strip() for value in text.split(",")]
        if not (key and equals and all(values)):
            raise InputError(f"--set takes KEY=VALUE or KEY=VALUE,VALUE,...; got {assignment!r}.")
        if key in seen:
            raise InputError(f"--set names {key} twice. List its values once: --set {key}=A,B")
        seen.add(key)
        fixed.pop(key, None)
        grid[key] = values
    changes = {"fixed": fixed, "grid": grid, "seeds": study.seeds if seeds is None else seeds}
    return _validate(study.model_dump() | changes, "the command line")


def _validate(content: Mapping[str, Any], origin: str) -> Study:
    try:
        study = Study.model_validate(content)
    except ValidationError as error:
        problem = min(error.errors(), key=lambda item: item["type"] != "extra_forbidden")
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise InputError(f"{origin}: {unknown_name('key', key, Study.model_fields)}") from None
        got = "" if problem["type"] == "missing" else f"; got {problem['input']!r}"
        raise InputError(f"{origin}: {key}: {problem['msg'].lower()}{got}.") from None
    for key, values in study.grid.items():
        if key in study.fixed:
            raise InputError(f"{origin}: {key} is in both [fixed] and [grid].")
        if not values:
            raise InputError(f"{origin}: the axis {key} is empty.")
    return study
