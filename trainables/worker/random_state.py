"""Seeds the global random generators, whenever their libraries are imported.

A run must draw the same numbers whether it imports a library or finds it loaded. So a generator is
seeded as it appears, and importing a library draws from none.
"""

import random
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, NamedTuple


class _Generator(NamedTuple):
    """The functions of one global generator."""

    seed: Callable[[int], Any]
    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]


class _Entropy(random.Random):
    """Takes the system's place for NumPy generators that are made without a seed."""

    def __init__(self) -> None:
        super().__init__()
        self.given: set[int] = set()

    def give(self, bits: int) -> int:
        self.given.add(value := self.getrandbits(bits))
        return value


_entropy = _Entropy()


def _loaded_generators() -> dict[str, _Generator]:
    found = {"random": _Generator(random.seed, random.getstate, random.setstate)}
    found["entropy"] = _Generator(_entropy.seed, _entropy.getstate, _entropy.setstate)
    # A module is listed before it has run, and has its functions only afterwards.
    if hasattr(numpy := sys.modules.get("numpy.random"), "seed") and numpy:
        numpy.bit_generator.randbits = _entropy.give
        found["numpy"] = _Generator(numpy.seed, numpy.get_state, numpy.set_state)
    if hasattr(torch := sys.modules.get("torch"), "manual_seed") and torch:
        found["torch"] = _Generator(torch.manual_seed, torch.get_rng_state, torch.set_rng_state)
    return found


class LibraryImports:
    """An import hook that saves and restores random state around each library's import."""

    def __init__(self, on_import: Callable[[], None]) -> None:
        self._on_import, self._is_importing = on_import, False
        self._unseeded: list[Any] = []
        self.seed(0)
        sys.meta_path.insert(0, self)

    def seed(self, seed: int) -> None:
        self._seed = seed
        for generator in _loaded_generators().values():
            generator.seed(seed)
        for bits in self._unseeded:
            bits.state = type(bits)().state

    def adopt_unseeded(self, values: Sequence[Any]) -> None:
        """Find the `default_rng()` among a module's values, which would give every run one draw."""
        if numpy := sys.modules.get("numpy.random"):
            every = [value.bit_generator for value in values if isinstance(value, numpy.Generator)]
            entropies = ((bits, getattr(bits.seed_seq, "entropy", None)) for bits in every)
            self._unseeded = [
                bits
                for bits, entropy in entropies
                if type(entropy) is int and entropy in _entropy.given
            ]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if self._is_importing or threading.current_thread() is not threading.main_thread():
            return None
        finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in finders)
        spec = next(filter(None, specs), None)
        if spec and type(spec.loader) is SourceFileLoader:  # the user's code has another loader
            spec.loader = _LibraryLoader(name, spec.loader.path, self._around)
        return spec

    def _around(self, execute: Callable[[], None]) -> None:
        states = {key: generator.get_state() for key, generator in _loaded_generators().items()}
        self._is_importing = True
        try:
            execute()
        finally:
            self._is_importing = False
        for key, generator in _loaded_generators().items():
            if key in states:
                generator.set_state(states[key])
            else:
                generator.seed(self._seed)
        self._on_import()


class _LibraryLoader(SourceFileLoader):
    """Runs a library's module within `LibraryImports`."""

    def __init__(self, name: str, path: str, around: Callable[..., None]) -> None:
        super().__init__(name, path)
        self._around = around

    def exec_module(self, module: ModuleType) -> None:
        self._around(partial(super().exec_module, module))
