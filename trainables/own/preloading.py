"""Finds the libraries that a worker may import once for all runs.

Those are the ones that a function or a script imports before it does anything else. Every run
would import them first, so importing them ahead changes no result.
"""

import dis
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from types import CodeType

from trainables.own.locations import is_copy, is_users

Import = tuple[str, Sequence[str]]  # a module, and the names that are taken from it

# After one of these instructions, an import may be conditional, or find a changed process.
EFFECTS = ("CALL", "STORE_SUBSCR", "STORE_ATTR", "DELETE", "BINARY_OP", "FOR_ITER", "RAISE")


def leading_imports(code: CodeType) -> list[Import]:
    """List the libraries that this code imports first, itself or through the user's modules."""
    scanner = _Scanner()
    scanner.scan(code)
    return scanner.found


class _Scanner:
    """Reads bytecode, as a notebook's function has no source. False means that it has to stop."""

    def __init__(self) -> None:
        self.found: list[Import] = []
        self._seen: set[str] = set()

    def scan(self, code: CodeType) -> bool:
        constants = []
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_CONST", "LOAD_SMALL_INT"):
                constants.append(instruction.argval)
            elif instruction.opname == "IMPORT_NAME":
                level, names = constants[-2:]
                if level or not self._follow(instruction.argval, names or ()):
                    return False
            elif instruction.opname.startswith(EFFECTS) or "JUMP" in instruction.opname:
                return False
        return True

    def _follow(self, module: str, names: Sequence[str]) -> bool:
        top, *inner = module.split(".")
        if top == "__main__" or not (spec := find_spec(top)):
            return False
        origin = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
        if not (origin.startswith("/") and (is_users(origin) or is_copy(origin))):
            self.found.append((module, names))
            return True
        while spec and self._scan_file(spec.origin):
            if not inner:  # names from a package may be further modules
                return not (names and spec.submodule_search_locations)
            spec = PathFinder.find_spec(inner.pop(0), list(spec.submodule_search_locations or ()))
        return False

    def _scan_file(self, file: str | None) -> bool:
        if file is None or file in self._seen:
            return True
        self._seen.add(file)
        return file.endswith(".py") and self.scan(compile(Path(file).read_bytes(), file, "exec"))
