"""A plain function, `train(seed, **parameters)`, as a model. A command is planned as one."""

import errno
import inspect
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from trainables.contract import (
    NO_DATA,
    RESERVED,
    Context,
    DataInfo,
    Model,
    Parameter,
    Result,
    Run,
    arguments_of,
)
from trainables.errors import InputError
from trainables.hashing import hash_file, hash_folder
from trainables.own import step_log
from trainables.own.curve import Curve, Diverged
from trainables.own.signature import KINDS, LIST, Argument, Signature, public_name
from trainables.values import Value, frozen, put_nested, thawed

Values = dict[str, Any]


class FunctionModel(Model[Values, Path | None]):
    """The model contract around a user's function, whose data is the path of a file or folder."""

    # In format 1, 1.0 was an integer for a parameter of no stated type.
    rounds_whole_floats = False

    def __init__(self, signature: Signature, named_by_study: Collection[str], entry: str) -> None:
        """`entry` is MODULE:FUNCTION, which only training needs."""
        self._signature, self._entry, self.metrics = signature, entry, signature.metrics
        self._python_names = {public_name(argument): argument for argument in signature.arguments}
        arguments = {public_name(key): item for key, item in signature.arguments.items()}
        self._listed = {key: as_parameter(item) for key, item in arguments.items()}
        for key in named_by_study:
            head = key.partition(".")[0]  # optim.lr is a key of the argument optim
            if key not in (*arguments, "data") and (signature.takes_any or head in arguments):
                self._listed[key] = Parameter(None)
                if head in arguments:
                    self._listed[head] = replace(self._listed[head], is_required=False)
        self.implied = {
            key: frozen(json.loads(item.other_default))
            for key, item in arguments.items()
            if item.other_default
        }
        # A default needs no column if it would take a reserved one: it is part of the code.
        self._defaults = {
            key: self.implied.get(key, item.default)
            for key, item in self._listed.items()
            if key not in RESERVED
            and (item.default is not None or (key in self.implied and key in named_by_study))
        }

    def list_parameters(self) -> Mapping[str, Parameter]:
        return self._listed

    def make_parameters(self, values: Mapping[str, Value]) -> Values:
        given = {**self._defaults, **values}
        if self.rounds_whole_floats:
            for name, value in values.items():
                is_whole = isinstance(value, float) and value % 1 == 0 and abs(value) < 1e15
                if is_whole and self._listed[name].kind is None:
                    given[name] = int(given[name])
        return {key: frozen(given[key]) for key in (*self._listed, *given) if key in given}

    def load_data(self, path: Path | None) -> tuple[Path | None, DataInfo]:
        if path is None:
            if self._signature.data == "required":
                raise InputError(f"{self.name} takes data: set `data` in the study, or use --data.")
            return None, DataInfo("0" * 16, NO_DATA, None)
        if self._signature.data == "none":
            raise InputError(f"{self.name} has no argument named data, so it cannot get {path}.")
        if path.is_dir():
            return path, DataInfo(hash_folder(path)[:16], "a data folder", str(path.absolute()))
        if not path.is_file():
            raise InputError(f"the data {path} is missing.")
        return path, DataInfo(hash_file(str(path))[:16], "a data file", str(path.absolute()))

    def train(
        self, runs: Sequence[Run[Values]], data: Path | None, context: Context
    ) -> Iterator[Result]:
        module, _, attribute = self._entry.rpartition(":")
        function = getattr(import_module(module), attribute)
        for run in runs:
            curve = Curve(
                self.name, run.parameters, context.watched, partial(context.report_step, run)
            )
            try:
                with suppress(Diverged):
                    for row in context.earlier_steps(run):
                        curve.add_step(row)
                    curve.begin_attempt()
                    self._call(function, run, data, curve)
            except (OverflowError, FloatingPointError) as error:
                if not _is_float_overflow(error):
                    raise
                curve.divergence = Result("diverged", error=f"{type(error).__name__}: {error}")
            yield curve.result(run.wants_curve)

    def _call(
        self, function: Callable[..., Any], run: Run[Values], data: Path | None, curve: Curve
    ) -> None:
        step_log.receivers[os.getpid()] = curve
        arguments = self._arguments(function, run.parameters) | ({"data": data} if data else {})
        returned = function(seed=run.seed, **arguments)
        if inspect.isgenerator(returned):
            for given in _steps(returned):
                curve.add_step(given, must_advance=True)
            if curve.is_empty:
                raise ValueError(f"{self.name} yielded nothing")
        elif returned is not None or curve.is_empty:
            curve.add_final(returned)

    def _arguments(self, function: Callable[..., Any], values: Values) -> Values:
        """Give a list as a tuple where the default is one, and nested keys over a default dict."""
        arguments: Values = {}
        is_plain = not any("." in key or isinstance(one, tuple) for key, one in values.items())
        declared = {} if is_plain else arguments_of(function)
        for key, value in values.items():
            head, dot, rest = key.partition(".")
            head = self._python_names.get(head, head)
            default = declared[head].default if head in declared else None
            if dot and isinstance(default, Mapping):
                arguments.setdefault(head, default)
            is_tuple = isinstance(default, tuple)
            put_nested(arguments, head + dot + rest, value if is_tuple else thawed(value))
        return arguments


def as_parameter(argument: Argument) -> Parameter:
    kind: Any = list if argument.kind == LIST else KINDS.get(argument.kind or "")
    return Parameter(
        Literal[tuple(argument.choices)] if argument.choices else kind,
        argument.is_required,
        default=argument.default,
        constraints=argument.bounds or {},
        takes_none=argument.takes_none,
    )


def _steps(generator: Any) -> Iterator[Any]:
    """Yield what a generator yields, and then what it returns, if anything."""
    if (last := (yield from generator)) is not None:
        yield last


def _is_float_overflow(error: ArithmeticError) -> bool:
    """Tell Python's word for infinity from an integer that does not fit, which is a bug."""
    if isinstance(error, FloatingPointError) or error.args[:1] == (errno.ERANGE,):
        return True
    return any(sign in str(error) for sign in ("math range error", "float infinity", "fsum"))
