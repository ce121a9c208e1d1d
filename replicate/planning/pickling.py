"""Pickles what a notebook defines, and hashes it alike after every restart.

As a program, it prints `describe_variables` of the modules that it is given, freshly imported.
"""

import dis
import functools
import hashlib
import json
import os
import pickle
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import cloudpickle

from trainables.own.locations import OURS, is_users
from trainables.reads.redaction import secrets_among

# What says where a class was written, or is made anew from the rest.
INCIDENTAL = {"__dict__", "__weakref__", "__firstlineno__", "_abc_impl", "__slotnames__"}
INCIDENTAL |= {"__annotate_func__", "__annotations_cache__"}  # from Python 3.14 on


def describe_variables(modules: Iterable[str]) -> dict[str, str]:
    """Hash each variable of these modules that can be pickled, by MODULE:NAME."""
    digests = {}
    for module in modules:
        for name, value in list(vars(import_module(module)).items()):
            if not (name.startswith("__") or isinstance(value, ModuleType)):
                with suppress(Exception):
                    digests[f"{module}:{name}"] = Describer().digest(value)
    return digests


def _reduce_cached(obj: Any) -> Any:
    """A notebook's function under `lru_cache` would go by its name, which no worker knows."""
    if isinstance(obj, functools._lru_cache_wrapper) and obj.__module__ == "__main__":
        return functools.cache, (obj.__wrapped__,)
    return None


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Sends what a notebook defines by value, and the rest by name."""

    def reducer_override(self, obj: Any) -> Any:
        return _reduce_cached(obj) or super().reducer_override(obj)


class Describer(pickle._Pickler):
    """Hashes what cloudpickle would send, less cell numbers, line numbers and memory addresses."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        super().__init__(SimpleNamespace(write=self._hash.update), protocol=4)
        self.modules: set[str] = set()
        self.secrets: dict[str, str] = {}
        self._entered: dict[int, tuple[int, Any]] = {}

    def digest(self, value: Any) -> str:
        self.dump(value)
        return self._hash.hexdigest()[:20]

    def memoize(self, obj: Any) -> None:
        """Whether two equal texts or tuples are one object differs between kernels."""
        if isinstance(obj, dict):  # such as a function's globals, or an object's attributes
            self.secrets |= secrets_among(obj.items())
        if not isinstance(obj, str | bytes | tuple):
            super().memoize(obj)  # type: ignore[misc]

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, FunctionType | type) and self._has_name(obj):
            return NotImplemented
        if isinstance(obj, FunctionType | type) and id(obj) in self._entered:  # recursion
            return list, ((self._entered[id(obj)][0],),)
        if isinstance(obj, FunctionType | type):
            self._entered[id(obj)] = len(self._entered), obj
        if (parts := self._parts(obj)) is not None:
            return list, ((type(obj).__name__, *parts),)
        reducer = cloudpickle.Pickler.dispatch_table.get(type(obj))
        return _reduce_cached(obj) or (reducer(obj) if reducer else NotImplemented)

    def _parts(self, obj: Any) -> Sequence[Any] | None:
        torch = sys.modules.get("torch")
        if isinstance(obj, FunctionType):
            return self._of_function(obj)
        if isinstance(obj, type) and obj.__module__ == "builtins":
            return [obj.__name__]
        if isinstance(obj, type):
            members = {name: item for name, item in vars(obj).items() if name not in INCIDENTAL}
            return obj.__name__, obj.__bases__, members
        if isinstance(obj, CodeType):
            counts = obj.co_argcount, obj.co_posonlyargcount, obj.co_kwonlyargcount, obj.co_flags
            names = obj.co_names, obj.co_varnames, obj.co_freevars
            return obj.co_code, obj.co_exceptiontable, obj.co_consts, names, counts
        if isinstance(obj, ModuleType):
            self._note_module(obj.__name__)
            return [obj.__name__]
        if isinstance(obj, Path):
            return [str(obj)]
        if type(obj) in (set, frozenset):
            return sorted(obj, key=repr)
        if torch and isinstance(obj, torch.Tensor) and obj.layout == torch.strided:
            content = obj.detach().cpu().reshape(-1).contiguous().view(torch.uint8).numpy()
            return str(obj.dtype), tuple(obj.shape), obj.requires_grad, content
        return None

    def _of_function(self, function: FunctionType) -> Sequence[Any]:
        instructions = list(_instructions(function.__code__))
        names = {one.argval for one in instructions if one.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        imported = (one.argval for one in instructions if one.opname == "IMPORT_NAME")
        self.modules.update(filter(None, imported))
        scope, cells = (
            function.__globals__,
            [cell.cell_contents for cell in function.__closure__ or ()],
        )
        self.secrets |= secrets_among(zip(function.__code__.co_freevars, cells, strict=True))
        return (
            function.__code__,
            {name: scope[name] for name in sorted(names & scope.keys())},
            cells,
            [function.__defaults__, function.__kwdefaults__, vars(function)],
        )

    def _has_name(self, obj: Any) -> bool:
        """Whether a worker can import it, so that its module's files count in its place."""
        found: Any = sys.modules.get(obj.__module__)
        for name in obj.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is not obj or obj.__module__ == "__main__":
            return False
        self._note_module(obj.__module__)
        return True

    def _note_module(self, name: str) -> None:
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and is_users(file) and name.partition(".")[0] not in OURS:
            self.modules.add(name)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


if __name__ == "__main__":
    print(f"\n{json.dumps(describe_variables(sys.argv[1:]))}", flush=True)
    os._exit(0)  # a module may have started threads that never end
