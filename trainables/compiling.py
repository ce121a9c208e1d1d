"""How the shipped models' kernels are compiled and cached."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit

from trainables.released import code_digest

Function = TypeVar("Function", bound=Callable[..., Any])

inlined = njit(inline="always")
_digest = cache(code_digest)


def compiled(function: Function) -> Function:
    """Compile a function in a model's folder, and keep it until any of that model's code changes.

    numba watches only the function's own file, and not those of the constants and functions that
    it builds in. It names its cache after the function, so the name gets the model's digest.
    """
    function.__qualname__ += f"_{_digest(Path(function.__code__.co_filename).parent.name)}"
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))
