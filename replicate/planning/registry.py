"""The only place where the service knows the shipped models by name."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from trainables.errors import InputError, unknown_name

if TYPE_CHECKING:
    from trainables.spec import ModelSpec

ANALYSIS = Path(__file__).parents[2] / "analysis"


@dataclass(frozen=True)
class Entry:
    """Where a shipped model's parts are. Each is imported only when it is needed."""

    model: str  # "module:class"
    analysis: str | None = None  # a script in analysis/; None for the default figures
    prepare: Mapping[str, str] = field(default_factory=dict)  # `replicate prepare NAME`
    hooks: tuple[str, ...] = ()  # the parameters that may name a user's function
    advises: bool = False  # whether its script has `advise`, on the store's other studies


MODELS = {
    "nmf": Entry(
        "trainables.nmf.model:NmfModel",
        "versteegh2010",
        {
            "speech": "trainables.nmf.data.commands:speech",
            "synthetic-speech": "trainables.nmf.data.commands:synthetic_speech",
        },
        hooks=("gate", "noise"),
    ),
    "curiosity": Entry(
        "trainables.curiosity.model:CuriosityModel",
        "gelderloos2020",
        {"scenes": "trainables.curiosity.data.commands:scenes"},
        hooks=("selection",),
        advises=True,
    ),
}
HOOKS = [name for entry in MODELS.values() for name in entry.hooks]


def shipped_spec(name: str) -> "ModelSpec":
    from trainables.spec import ModelSpec  # which `--help` does not need

    if name not in MODELS:
        raise InputError(f'{unknown_name("model", name, MODELS)} Your own: "FILE.py:FUNCTION".')
    return ModelSpec("shipped", name, name, MODELS[name].model)


def analysis_of(model: str) -> str | None:
    return MODELS[model].analysis if model in MODELS else None


def import_analysis(script: str) -> ModuleType:
    """Import a paper's script, with any `analysis` module of the user's set aside meanwhile."""
    set_aside = _forget_analysis()
    try:
        spec = spec_from_file_location("analysis", ANALYSIS / "__init__.py")
        assert spec
        sys.modules["analysis"] = module_from_spec(spec)
        return import_module(f"analysis.{script}")
    finally:
        _forget_analysis()
        sys.modules.update(set_aside)


def _forget_analysis() -> dict[str, ModuleType]:
    names = [name for name in sys.modules if name.partition(".")[0] == "analysis"]
    return {name: sys.modules.pop(name) for name in names}
