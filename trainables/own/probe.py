"""Imports a user's model as a worker would, in a process that takes its side effects along."""

import inspect
import os
import pickle
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from trainables.contract import Model
from trainables.errors import InputError, last_line, unknown_name
from trainables.own.code import Code
from trainables.own.code_copy import LEFT_BEHIND, CodeCopy
from trainables.own.command import Command
from trainables.own.locations import import_path
from trainables.own.signature import Signature, read_signature

Answer = tuple[Code, Signature | None]  # a class with the fuller contract has none, nor has a hook


def probe(name: str, code: Code | Callable[[], Code], is_hook: bool = False) -> Answer:
    """Ask a new process for the model's signature, and have it collect the code if need be."""
    with tempfile.TemporaryDirectory() as temporary:
        answer_file = Path(temporary, "answer")
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__, answer_file],
            input=pickle.dumps((name, code, is_hook)),
            env=os.environ | {"PYTHONPATH": import_path()},
            cwd=temporary,
            capture_output=True,
            check=False,
        )
        if not answer_file.exists():
            last_words = last_line(done.stderr.decode(errors="replace"))
            raise InputError(f"importing {name} ended its process: {last_words}")
        answer: Answer | InputError = pickle.loads(answer_file.read_bytes())
    if isinstance(answer, InputError):
        raise answer
    return answer


def _examine(name: str, given: Code | Callable[[], Code], is_hook: bool) -> Answer:
    code = given if isinstance(given, Code) else given()
    copy = CodeCopy(code, Path.cwd())
    copy.write()
    try:
        module = copy.enter()
    except (Exception, SystemExit) as error:
        raise InputError(copy.in_users_terms(_explain(error, name, copy))) from None
    found = getattr(module, code.attribute, None)
    if not callable(found):
        defined = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == code.module
        ]
        raise unknown_name(f"function in {name.rpartition(':')[0]}", code.attribute, defined)
    if is_hook:
        return code, None
    if isinstance(found, Command):
        return code, found.signature()
    if not (inspect.isclass(found) and issubclass(found, Model)):
        signature = read_signature(found, name)
        may_log = any(b"replicate" in content for content in code.files.values())
        return code, replace(signature, metrics=None) if may_log else signature
    if missing := sorted(found.__abstractmethods__ | ({"parameters"} - set(dir(found)))):
        raise InputError(f"{name} lacks {' and '.join(missing)}.")
    return code, None


def _explain(error: BaseException, name: str, copy: CodeCopy) -> str:
    cause, frames = f"{type(error).__name__}: {error}.", traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if Path(frame.filename).is_relative_to(copy.folder)]
    if not users:
        return f"cannot import {name}: {cause}"
    if isinstance(error, FileNotFoundError | ModuleNotFoundError):
        cause += f" {LEFT_BEHIND}"
    file = Path(users[-1].filename).relative_to(copy.folder)
    return f"cannot import {name} ({file}, line {users[-1].lineno}): {cause}"


if __name__ == "__main__":
    destination = Path(sys.argv[1])
    reply: Answer | InputError
    try:
        reply = _examine(*pickle.load(sys.stdin.buffer))
    except InputError as refusal:
        reply = refusal
    destination.write_bytes(pickle.dumps(reply))
    os._exit(0)  # the model may have started threads that never end
