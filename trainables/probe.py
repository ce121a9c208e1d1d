"""Imports a user's model in a subprocess, to contain side effects, and describes it."""

import faulthandler
import inspect
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from signal import SIGUSR1
from typing import Any, NamedTuple

from trainables.contract import Model, find_hook
from trainables.errors import InputError, last_line, unknown_name
from trainables.own.code import Code
from trainables.own.code_copy import CodeCopy
from trainables.own.command import Command
from trainables.own.locations import import_path, is_copy
from trainables.own.preloading import Import, leading_imports
from trainables.own.signature import Argument, Signature, read_own_arguments, read_signature
from trainables.processes import start_child
from trainables.reads.inputs import Inputs
from trainables.reads.observer import Observer, Surroundings, be_observed
from trainables.spec import ModelSpec

SECONDS_UNTIL_NAMED = 10
# An import may take longer than a run, as it loads the libraries and the data.
TIMEOUTS_PER_IMPORT = 10
MIN_SECONDS_PER_IMPORT = 30

log = logging.getLogger(__name__)


class Findings(NamedTuple):
    """What importing a model has shown."""

    code: Code
    signature: Signature | None = None  # a class has none, nor has a hook
    preloads: tuple[Import, ...] = ()
    command: Command | None = None
    own_arguments: Mapping[str, Argument] = {}  # of hooks


def probe(
    spec: ModelSpec, code: Code | Callable[[], Code], around: Surroundings, timeout: float | None
) -> Findings:
    """Import a model as a worker would. The subprocess also collects the code, if need be."""
    with _importing(spec, code, around, timeout) as (findings, _, _):
        return findings


def observe_loading(spec: ModelSpec, data: Path | None, around: Surroundings) -> Inputs:
    """List what a class's `load_data` reads beside the data set, which is in each run's id."""
    assert spec.code
    with _importing(spec, spec.code, around, None) as (_, connection, observer):
        with observer.lock:
            observer.accesses.begin_run("", str(data or ""))
        connection.send(data)
        _receive(connection)
        with observer.lock:
            return observer.accesses.end(has_finished=True).inputs


@contextmanager
def _importing(
    spec: ModelSpec, code: Code | Callable[[], Code], around: Surroundings, timeout: float | None
) -> Iterator[tuple[Findings, Connection, Observer]]:
    with closing(Observer()) as observer, (observer.scratch / "output").open("wb") as output:
        environment = observer.environment(os.environ | {"PYTHONPATH": import_path()})
        process, connection = start_child(__name__, environment, observer.scratch, output.fileno())
        try:
            connection.send((replace(spec), code, observer.address, around.uses_kernel))
            observer.prepare(_receive(connection), spec.script, around)
            connection.send(None)
            if not connection.poll(SECONDS_UNTIL_NAMED):
                process.send_signal(SIGUSR1)
                _await_slow_import(spec.name, connection, observer.scratch, timeout)
            answer = connection.recv()
            with observer.lock:
                seen = observer.accesses.end(has_finished=True)
            if seen.faults:
                raise InputError(f"cannot import {spec.name}: {seen.faults[0]}")
            if isinstance(answer, InputError):
                raise InputError(" ".join([str(answer), *seen.remarks]))
            yield answer, connection, observer
        except (EOFError, ConnectionError):
            last_words = last_line(Path(output.name).read_text(errors="replace"))
            raise InputError(f"importing {spec.name} ended its process: {last_words}") from None
        finally:
            process.kill()
            process.wait()
            connection.close()


def _receive(connection: Connection) -> Any:
    if isinstance(answer := connection.recv(), InputError):
        raise answer
    return answer


def _await_slow_import(
    name: str, connection: Connection, folder: Path, timeout: float | None
) -> None:
    """Say where the import is, and refuse one that outlasts the study's timeout by far."""
    if connection.poll(0.5):
        return
    stack = (folder / "stack").read_text(errors="replace") if (folder / "stack").exists() else ""
    frames = [one for one in re.findall(r'File "(.*)", line (\d+)', stack) if is_copy(one[0])]
    where = f" at {Path(frames[0][0]).name}, line {frames[0][1]}" if frames else ""
    log.info(f"Still importing {name}{where}.")
    limit = timeout and max(TIMEOUTS_PER_IMPORT * timeout, MIN_SECONDS_PER_IMPORT)
    if not connection.poll(limit and limit - SECONDS_UNTIL_NAMED):
        raise InputError(
            f"importing {name} took over {limit:g} s, and was stopped{where}. An import may take "
            f"{TIMEOUTS_PER_IMPORT} times the timeout, and at least {MIN_SECONDS_PER_IMPORT} s."
        )


def _examine(name: str, copy: CodeCopy, hooks: Sequence[str]) -> Findings:
    code = copy.code
    try:
        module = copy.enter()
    except (Exception, SystemExit) as error:
        raise InputError(copy.in_users_terms(_explain(error, name, copy))) from None
    found = getattr(module, code.attribute, None)
    if isinstance(found, Command):
        return Findings(code, found.signature(), _imports_of_script(found), found)
    if not callable(found):
        defined = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == code.module
        ]
        raise unknown_name(f"function in {name.rpartition(':')[0]}", code.attribute, defined)
    if hooks:
        try:
            arguments = [read_own_arguments(find_hook(one)) for one in hooks]
        except Exception as error:
            raise InputError(copy.in_users_terms(_explain(error, name, copy))) from None
        return Findings(code, own_arguments={key: one[key] for one in arguments for key in one})
    if inspect.isclass(found) and issubclass(found, Model):
        if missing := sorted(found.__abstractmethods__ | ({"parameters"} - set(dir(found)))):
            raise InputError(f"{name} lacks {' and '.join(missing)}.")
        return Findings(code)
    signature = read_signature(found, name)
    if any(b"replicate" in content for content in code.files.values()):  # it may call `log`
        signature = replace(signature, metrics=None)
    preloads = leading_imports(found.__code__) if inspect.isfunction(found) else []
    return Findings(code, signature, tuple(preloads))


def _imports_of_script(command: Command) -> tuple[Import, ...]:
    with suppress(OSError, SyntaxError, ValueError):  # which its runs will report
        match command.python_target:
            case ["-m", module, *_]:
                code = compile(f"import {module}.__main__", "", "exec")
                return tuple(one for one in leading_imports(code) if "__main__" not in one[0])
            case [script, *_]:
                sys.path[0] = str(Path(script).resolve().parent)
                return tuple(leading_imports(compile(Path(script).read_bytes(), script, "exec")))
    return ()


def _explain(error: BaseException, name: str, copy: CodeCopy) -> str:
    cause, frames = f"{type(error).__name__}: {error}.", traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if Path(frame.filename).is_relative_to(copy.folder)]
    if not users:
        return f"cannot import {name}: {cause}"
    file = Path(users[-1].filename).relative_to(copy.folder)
    return f"cannot import {name} ({file}, line {users[-1].lineno}): {cause}"


def main(connection: Connection) -> None:
    faulthandler.register(SIGUSR1, os.open("stack", os.O_WRONLY | os.O_CREAT))
    spec, given, address, uses_kernel = connection.recv()
    try:
        connection.send(code := given if isinstance(given, Code) else given())
        connection.recv()  # the copy is written
        copy = CodeCopy(code, Path("run"))
        be_observed(Path.cwd(), address, uses_kernel, code.module.partition(".")[0])
        connection.send(_examine(spec.name, copy, spec.hooks))
        data = connection.recv()
        try:
            getattr(sys.modules[code.module], code.attribute)().load_data(data)
        except Exception as error:
            raise InputError(f"{spec.name} cannot load its data a second time: {error!r}") from None
        connection.send(None)
    except InputError as refusal:
        connection.send(refusal)
