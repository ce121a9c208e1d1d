"""The description of a model that planning makes, a study's folder stores, and workers get."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import Any, Literal

from trainables.contract import RESERVED, Model
from trainables.errors import InputError
from trainables.own.code import Code
from trainables.own.code_copy import load_class
from trainables.own.command import Command
from trainables.own.function import FunctionModel, as_parameter
from trainables.own.locations import OURS
from trainables.own.preloading import Import
from trainables.own.signature import Argument, Signature

Kind = Literal[
    "shipped",  # one of this project's models
    "hook",  # a shipped model that calls a user's function, such as a gate
    "class",  # a user's subclass of `Model`
    "function",  # a user's function in a file
    "notebook",  # a function object, which travels as a pickle
    "command",
]


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """Which model a run trains.

    Whatever depends on the kind of model reads `kind`. The name is only a label: it is shown in
    tables and hashed into run ids, and is parsed nowhere but in `kind_of_old_name`.
    """

    kind: Kind
    name: str
    shipped: str = ""  # the registry's name, of a shipped model or of the one that has the hook
    entry: str = ""  # MODULE:ATTRIBUTE of the shipped class, or of the user's function

    # The rest describes a user's code.
    version: int = 0  # from its hash
    study_folder: str = ""
    signature: Signature | None = None  # of a function, a notebook's function or a command
    parameters: Sequence[str] = ()  # those that the study names
    rounds_whole_floats: bool = False  # as format 1 did
    preloads: Sequence[Import] = ()  # the libraries that every run begins by importing
    command: Command | None = None
    hooks: Sequence[str] = ()  # the user's functions for a shipped model, as "FILE.py:FUNCTION"
    own_arguments: Mapping[str, Argument] = field(default_factory=dict)  # which those take
    code: Code | None = None  # which a study's folder does not keep

    @property
    def is_plain(self) -> bool:
        """Whether each run is one call or one program, which gets its data as a path."""
        return self.kind in ("function", "notebook", "command")

    @property
    def script(self) -> str:
        """What stays the same when the model, or a command's options, are edited."""
        return " ".join(self.name.split()[:3]) if self.kind == "command" else self.name

    @cached_property
    def model(self) -> Model[Any, Any]:
        """The model itself. Only a class needs `code` to name and tabulate its stored runs."""
        if self.signature:
            function = FunctionModel(self.signature, self.parameters, self.entry)
            function.name, function.version = self.name, self.version
            function.rounds_whole_floats = self.rounds_whole_floats
            return function
        if self.kind == "class":
            return self._instance_of_class()
        model: Model[Any, Any] = resolve_name(self.entry)()
        if self.kind == "hook":
            model.name, model.version, model.prefers_gpu = self.name, self.version, False
            if taken := self.own_arguments.keys() & {*model.list_parameters(), *RESERVED}:
                raise InputError(
                    f"{self.name} has an argument {min(taken)}, which is the name of a parameter "
                    f"of {self.shipped} or of a column. Rename it."
                )
            model.own_parameters = {
                name: as_parameter(one) for name, one in self.own_arguments.items()
            }
        return model

    def _instance_of_class(self) -> Model[Any, Any]:
        assert self.code
        model: Model[Any, Any] = load_class(self.code)()
        # A version that it inherits from a shipped model says nothing about the user's code.
        classes = [one for one in type(model).__mro__ if one.__module__.split(".")[0] not in OURS]
        if not any("version" in vars(holder) for holder in (model, *classes)):
            model.version = self.version
        model.name = self.name
        return model


def kind_of_old_name(name: str) -> tuple[Kind, str]:
    """Return the kind and the shipped model of a record that was stored without them.

    A class passes for a function, as only importing it can tell.
    """
    if ":" not in name:
        return "shipped", name
    if name.startswith(("nmf+", "curiosity+")):
        return "hook", name.partition("+")[0]
    if name.startswith("command: "):
        return "command", ""
    return "notebook" if name.startswith("memory:") else "function", ""
