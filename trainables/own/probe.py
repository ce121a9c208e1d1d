"""Imports a user's model as a worker would, in a process that takes its side effects along."""

import inspect
import pickle
import sys
import traceback
from contextlib import chdir
from importlib import import_module
from pathlib import Path

from trainables.contract import Model
from trainables.errors import InputError, unknown_name
from trainables.own.code import LEFT_BEHIND, Code, collect
from trainables.own.signature import Signature, read_signature


def probe(
    reference: str, folder: Path, module_name: str, attribute: str, included: list[str]
) -> tuple[Code, Signature | None]:
    """There is no signature for a class with the fuller contract."""
    code = collect(folder, module_name, attribute, included)
    copy = code.install()
    try:
        with chdir(copy):
            module = import_module(module_name)
    except (Exception, SystemExit) as error:
        frames = [own for own in traceback.extract_tb(error.__traceback__) if str(copy) in own[0]]
        where = (
            f" ({Path(frames[-1][0]).relative_to(copy)}, line {frames[-1][1]})" if frames else ""
        )
        is_missing = frames and isinstance(error, FileNotFoundError | ModuleNotFoundError)
        raise InputError(
            f"cannot import {reference}{where}: {type(error).__name__}: {error}."
            + (f" {LEFT_BEHIND}" if is_missing else "")
        ) from None
    code.refuse_unhashed_imports()
    found = getattr(module, attribute, None)
    if not callable(found):
        defined = [
            name
            for name, own in vars(module).items()
            if callable(own) and getattr(own, "__module__", None) == module_name
        ]
        raise unknown_name(f"function in {reference.rpartition(':')[0]}", attribute, defined)
    if not (inspect.isclass(found) and issubclass(found, Model)):
        return code, read_signature(found, reference)
    if missing := sorted(found.__abstractmethods__ | ({"parameters"} - set(dir(found)))):
        raise InputError(f"{reference} lacks {' and '.join(missing)}.")
    return code, None


if __name__ == "__main__":
    answer: object
    try:
        answer = probe(*pickle.load(sys.stdin.buffer))
    except InputError as refusal:
        answer = refusal
    Path(sys.argv[1]).write_bytes(pickle.dumps(answer))
