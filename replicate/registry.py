"""The only place where the service knows models by name."""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from trainables.contract import Model
from trainables.errors import unknown_name


@dataclass(frozen=True)
class Entry:
    model: str  # "module:class"
    analysis: str | None = None  # a module with `analyse(folder)` and `remove_figures(folder)`


MODELS = {
    "nmf": Entry("trainables.nmf.model:NmfModel", "analysis.versteegh2010"),
    "curiosity": Entry("trainables.curiosity.model:CuriosityModel", "analysis.gelderloos2020"),
}


def find_model(name: str) -> Model[Any, Any]:
    if name not in MODELS:
        raise unknown_name("model", name, MODELS)
    model: Model[Any, Any] = resolve_name(MODELS[name].model)()
    return model


def find_analysis(name: str) -> Any:
    module = MODELS[name].analysis
    return resolve_name(module) if module else None
