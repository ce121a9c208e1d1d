"""The only place where the service knows models by name."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from trainables.contract import Model
from wordlearn_io.errors import InputError, unknown_name


@dataclass(frozen=True)
class Entry:
    model: str  # "module:class"
    analysis: str | None = None  # a module of the analysis package; None for the default figures


MODELS = {
    "nmf": Entry("trainables.nmf.model:NmfModel", "versteegh2010"),
    "curiosity": Entry("trainables.curiosity.model:CuriosityModel", "gelderloos2020"),
}


def find_model(name: str) -> Model[Any, Any]:
    if name not in MODELS:
        raise InputError(f'{unknown_name("model", name, MODELS)} Your own: "FILE.py:FUNCTION".')
    model: Model[Any, Any] = resolve_name(MODELS[name].model)()
    return model
