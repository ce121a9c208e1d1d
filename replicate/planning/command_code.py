"""From a study's `command` to code: the files that it names, and a module that runs it."""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from replicate.planning.study import Study
from trainables.contract import check_metric_names
from trainables.errors import InputError, suggest
from trainables.own.code import COMMAND_MODULE, Code, collect, hash_source
from trainables.own.command import placeholders
from trainables.own.program import PYTHONS, python_target

SHELL_WORDS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"}


def check_command(
    command: str, study: Study, folder: Path, parameters: Collection[str]
) -> list[str]:
    """Split the command into words, and refuse one that could not work.

    Among several models, it need not use every parameter.
    """
    try:
        words = shlex.split(command.replace("\\\n", " "))
    except ValueError as error:
        raise InputError(f"cannot read the command: {str(error).lower()}.") from None
    if not words:
        raise InputError("the command is empty.")
    if operators := SHELL_WORDS.intersection(words):
        raise InputError(f"a command has no shell, so {min(operators)} cannot work. Use a script.")
    used, known = placeholders(words), [*parameters, "seed", "data"]
    for name in used:
        if name not in known:
            hint = suggest(name, known) or ". Put it in [fixed] or [grid], or double its braces."
            raise InputError(f"the command has {{{name}}}, which is no parameter{hint}")
    for name in parameters:
        if name not in used and not study.compares_models:
            raise InputError(f"the command never uses {name}. Add {{{name}}} to it.")
    _check_program(words, folder)
    _check_patterns(study, parameters)
    return words


def _check_program(words: Sequence[str], folder: Path) -> None:
    program = words[0]
    if program not in PYTHONS and not placeholders([program]):
        path = str(folder / program) if "/" in program else program
        if Path(path).is_file() and "/" in program and not shutil.which(path):
            raise InputError(f"{program} is not executable. Run: chmod +x {shlex.quote(path)}")
        if not shutil.which(path):
            hint = f" For the file beside the study, write ./{program}."
            hint = hint if (folder / program).is_file() else ""
            raise InputError(f"there is no program {program}.{hint}")
    script = next(iter(python_target(words)), "-m")
    if script != "-m" and not placeholders([script]) and not (folder / script).is_file():
        raise InputError(f"there is no script {folder / script}; paths start at the study file.")


def _check_patterns(study: Study, parameters: Collection[str]) -> None:
    check_metric_names("the command", study.metrics, parameters)
    for name, pattern in study.metrics.items():
        try:
            groups = re.compile(pattern).groups
        except re.error as error:
            raise InputError(f"[metrics] {name} is no regular expression: {error}.") from None
        if groups != 1:
            raise InputError(
                rf"[metrics] {name} needs one group around its value, as in 'loss: (\S+)'."
            )


def command_code(
    words: Sequence[str], patterns: dict[str, str], folder: Path, included: Sequence[str]
) -> Code:
    """Collect the files, with all that their import statements reach."""
    texts = list(dict.fromkeys(part for word in words for part in (word, word.partition("=")[2])))
    named = [os.path.normpath(text) for text in texts if _is_file_within(text, folder)]
    scripts = [name for name in named if name.endswith(".py")]
    target = python_target(words)
    code = collect(folder, "", "", [*included, *(name for name in named if name not in scripts)])
    for script in scripts:
        content = (folder / script).read_bytes()
        code = code.with_file(script, content, hash_source(content))
        code = code.with_module(Path(script).stem, within=Path(script).parent)
    if target[:1] == ["-m"]:
        code = code.with_module(f"{target[1]}.__main__")

    executables = sorted(name for name in code.files if shutil.which(folder / name))
    source = (
        "from trainables.own.command import Command\n"
        f"NAMED = {[text for text in texts if text.startswith(('/', '~/'))]!r}\n"
        f"train = Command({list(words)!r}, {patterns!r}, {executables!r})\n"
    )
    return code.with_entry(COMMAND_MODULE, source)


def _is_file_within(text: str, folder: Path) -> bool:
    return not text.startswith("/") and os.path.isfile(folder / text)  # noqa: PTH113
