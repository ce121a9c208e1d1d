"""A plain function, `train(seed, **parameters)`, as a model."""

import errno
import inspect
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from importlib import import_module
from numbers import Real
from pathlib import Path
from typing import Any, Literal

from trainables.contract import (
    RESERVED,
    Context,
    DataInfo,
    Model,
    Parameter,
    Result,
    Run,
    Value,
    as_columns,
    check_metric_names,
)
from trainables.errors import InputError
from trainables.own.fingerprints import hash_file
from trainables.own.signature import KINDS, Signature, public_name

Values = dict[str, Any]


class FunctionModel(Model[Values, Path | None]):
    """The model contract around a user's function, whose data is the path of a file."""

    def __init__(
        self, name: str, version: int, signature: Signature, named_by_study: Collection[str]
    ) -> None:
        self.name, self.version, self.metrics = name, version, signature.metrics
        self._signature = signature
        self._python_names = {public_name(argument): argument for argument in signature.arguments}
        self._listed = {
            public_name(key): Parameter(
                Literal[tuple(item.choices)] if item.choices else KINDS.get(item.kind or ""),
                item.is_required,
                default=item.default,
                constraints=item.bounds or {},
            )
            for key, item in signature.arguments.items()
        }
        if signature.takes_any:
            others = [key for key in named_by_study if key not in (*self._listed, "data")]
            self._listed |= dict.fromkeys(others, Parameter(None))

    def list_parameters(self) -> Mapping[str, Parameter]:
        return self._listed

    def make_parameters(self, values: Mapping[str, Value]) -> Values:
        # A default needs no column if it would take a reserved one: it is part of the code.
        defaults = {key: item.default for key, item in self._listed.items() if key not in RESERVED}
        return {key: value for key, value in {**defaults, **values}.items() if value is not None}

    def load_data(self, path: Path | None) -> tuple[Path | None, DataInfo]:
        if path is None:
            if self._signature.data == "required":
                raise InputError(f"{self.name} takes data: set `data` in the study, or use --data.")
            return None, DataInfo("0" * 16, "the model's own data", None)
        if self._signature.data == "none":
            raise InputError(f"{self.name} has no argument named data, so it cannot get {path}.")
        if not path.is_file():
            raise InputError(f"the data {path} is {'a folder' if path.exists() else 'missing'}.")
        return path, DataInfo(hash_file(str(path))[:16], "a data file", str(path.absolute()))

    def train(
        self, runs: Sequence[Run[Values]], data: Path | None, context: Context
    ) -> Iterator[Result]:
        module, _, attribute = self.name.rpartition(":")
        function = getattr(import_module(module.removesuffix(".py")), attribute)
        for run in runs:
            given = run.parameters.items()
            arguments = {self._python_names.get(key, key): value for key, value in given}
            if data:
                arguments["data"] = data
            rows: list[Values] = []
            try:
                returned = function(seed=run.seed, **arguments)
                if inspect.isgenerator(returned):
                    result = self._follow(returned, rows, run, context)
                else:
                    result = Result(metrics=_without_step(self._numbers(returned, run)))
            except (OverflowError, FloatingPointError) as error:
                if not _is_float_overflow(error):
                    raise
                result = Result("diverged", error=f"{type(error).__name__}: {error}")
            curve = as_columns(rows) if run.wants_curve else None
            yield Result(result.status, result.metrics, curve, error=result.error)

    def _follow(
        self, generator: Any, rows: list[Values], run: Run[Values], context: Context
    ) -> Result:
        """Take a generator's steps into `rows`. A metric that has never been finite is missing."""
        final: Values = {}
        for number, given in enumerate(_steps(generator), start=1):
            row = {"step": number} | self._numbers(given, run)
            if not row["step"] > final.get("step", -math.inf):
                raise ValueError(f"step must grow, and {row['step']} follows {final.get('step')}")
            for name, value in row.items():
                if not math.isfinite(value) and math.isfinite(final.get(name, math.nan)):
                    return Result("diverged", error=f"{name} is {value} at step {row['step']}")
            final |= row
            rows.append({name: value for name, value in row.items() if math.isfinite(value)})
            context.report_step(run, rows[-1])
        if not rows:
            raise ValueError(f"{self.name} yielded nothing")
        return Result(metrics=_without_step(final))

    def _numbers(self, given: Any, run: Run[Values]) -> Values:
        if not isinstance(given, Mapping) or not given:
            raise TypeError(f"{self.name} must give a dict of numbers; got {given!r:.80}")
        check_metric_names(self.name, given, run.parameters)
        numbers = {}
        for name, value in given.items():
            is_scalar_array = getattr(value, "shape", None) in ((), (1,))
            number = value.item() if is_scalar_array else value
            if not isinstance(number, Real):
                raise TypeError(f"the metric {name} must be a number; got {value!r:.80}")
            real = float(number)
            numbers[name] = int(real) if name == "step" and real.is_integer() else real
        return numbers


def _steps(generator: Any) -> Iterator[Any]:
    """Yield what a generator yields, and then what it returns, if anything."""
    if (last := (yield from generator)) is not None:
        yield last


def _without_step(row: Values) -> Values:
    return {name: value for name, value in row.items() if name != "step"}


def _is_float_overflow(error: ArithmeticError) -> bool:
    """Tell Python's word for infinity from an integer that does not fit, which is a bug."""
    if isinstance(error, FloatingPointError) or error.args[:1] == (errno.ERANGE,):
        return True
    return any(sign in str(error) for sign in ("math range error", "float infinity", "fsum"))
