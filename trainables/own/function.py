"""A plain function, `train(seed, **parameters)`, as a model."""

import atexit
import hashlib
import inspect
import math
import random
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from trainables.contract import RESERVED, Context, DataInfo, Model, Parameter, Result, Run, Value
from trainables.errors import InputError
from trainables.own.code import LEFT_BEHIND, Code
from trainables.own.signature import KINDS, Signature, public_name

Values = dict[str, Any]


@dataclass(frozen=True, eq=False)
class DataFile:
    name: str
    content: NDArray[np.uint8]  # an array, so that a node's workers share one copy in memory

    @cached_property
    def path(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="data-"))
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        self.content.tofile(folder / self.name)
        (folder / self.name).chmod(0o400)  # later runs read it too
        return folder / self.name


class FunctionModel(Model[Values, DataFile | None]):
    def __init__(
        self,
        name: str,
        version: int,
        signature: Signature,
        named_by_study: Collection[str],
        code: Code | None,
    ) -> None:
        """Without `code` it can only name and tabulate stored runs."""
        self.name, self.version, self.metrics = name, version, signature.metrics
        self._signature, self._code = signature, code
        self._python_names = {public_name(own): own for own in signature.arguments}
        self._listed = {
            public_name(own): Parameter(
                Literal[tuple(item.choices)] if item.choices else KINDS.get(item.kind or ""),
                item.is_required,
                default=item.default,
                constraints=item.bounds or {},
            )
            for own, item in signature.arguments.items()
        }
        if signature.takes_any:
            others = [own for own in named_by_study if own not in (*self._listed, "data")]
            self._listed |= dict.fromkeys(others, Parameter(None))
        for metric in self.metrics or ():
            self._check_metric_name(metric)

    def list_parameters(self) -> Mapping[str, Parameter]:
        return self._listed

    def make_parameters(self, values: Mapping[str, Value]) -> Values:
        # A default needs no column if it would take a reserved one: it is part of the code.
        defaults = {name: own.default for name, own in self._listed.items() if name not in RESERVED}
        return {name: own for name, own in {**defaults, **values}.items() if own is not None}

    def load_data(self, path: Path | None) -> tuple[DataFile | None, DataInfo]:
        if path is None:
            if self._signature.data == "required":
                raise InputError(f"{self.name} takes data: set `data` in the study, or use --data.")
            return None, DataInfo("0" * 16, "the model's own data", None)
        if self._signature.data == "none":
            raise InputError(f"{self.name} has no argument named data, so it cannot get {path}.")
        if not path.is_file():
            raise InputError(f"the data {path} is {'a folder' if path.exists() else 'missing'}.")
        content = np.fromfile(path, np.uint8)
        digest = hashlib.sha256(content.data).hexdigest()[:16]
        return DataFile(path.name, content), DataInfo(digest, "a data file", str(path.absolute()))

    def train(
        self, runs: Sequence[Run[Values]], data: DataFile | None, context: Context
    ) -> Iterator[Result]:
        assert self._code
        with chdir(self._code.install()):
            function = self._code.load()
        for run in runs:
            arguments = {
                self._python_names.get(key, key): own for key, own in run.parameters.items()
            }
            if data:
                arguments["data"] = data.path
            _seed_global_generators(run.seed)
            try:
                with chdir(self._code.install()):
                    result = self._collect(function(seed=run.seed, **arguments), run.wants_curve)
            except (FileNotFoundError, ModuleNotFoundError) as error:
                raise type(error)(f"{error}. {LEFT_BEHIND}") from error
            except (OverflowError, FloatingPointError) as error:  # Python's word for infinity
                result = Result("diverged", error=f"{type(error).__name__}: {error}")
            self._code.refuse_unhashed_imports()
            yield result

    def _collect(self, returned: Any, wants_curve: bool) -> Result:
        is_stepwise = inspect.isgenerator(returned)
        rows: list[Values] = []
        final: Values = {}
        error = None
        for step, given in enumerate(_steps(returned) if is_stepwise else [returned], start=1):
            row = {"step": step} | self._numbers(given)
            if broken := [name for name, value in row.items() if not math.isfinite(value)]:
                error = f"{broken[0]} is {row[broken[0]]}" + f" at step {row['step']}" * is_stepwise
                break
            if rows and row["step"] <= rows[-1]["step"]:
                raise ValueError(f"step must grow, and {row['step']} follows {rows[-1]['step']}")
            rows.append(row)
            final |= row
        if not rows and not error:
            raise ValueError(f"{self.name} yielded nothing")
        curve = {name: [row.get(name) for row in rows] for name in final}
        kept = curve if is_stepwise and wants_curve else None
        if error:
            return Result("diverged", curve=kept, error=error)
        del final["step"]
        return Result(metrics=final, curve=kept)

    def _numbers(self, given: Any) -> dict[str, Any]:
        if not isinstance(given, Mapping) or not given:
            raise TypeError(f"{self.name} must give a dict of numbers; got {given!r:.80}")
        numbers = {}
        for name, value in given.items():
            self._check_metric_name(name)
            is_scalar_array = getattr(value, "shape", None) in ((), (1,))
            number = value.item() if is_scalar_array else value
            if not isinstance(number, Real):
                raise TypeError(f"the metric {name} must be a number; got {value!r:.80}")
            real = float(number)
            numbers[name] = int(real) if name == "step" and real.is_integer() else real
        return numbers

    def _check_metric_name(self, name: Any) -> None:
        if not isinstance(name, str) or name in self._listed or name in RESERVED - {"step"}:
            raise InputError(
                f"{self.name} cannot call a metric {name!r}: the results have such a column "
                f"already. Rename it, for example to 'final_{name}'."
            )


def _steps(generator: Any) -> Iterator[Any]:
    """What a generator yields, and then what it returns, if anything."""
    if (last := (yield from generator)) is not None:
        yield last


def _seed_global_generators(seed: int) -> None:
    """So that a function that forgets its seed still does not depend on its pack."""
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)
