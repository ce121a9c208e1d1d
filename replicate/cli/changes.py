"""Says which inputs of stored runs have changed."""

from collections import Counter
from collections.abc import Collection
from itertools import starmap

from replicate.cli.console import out
from replicate.reuse.decisions import SET_ASIDE
from replicate.reuse.freshness import UNRECORDED, Changes
from replicate.storage.input_lists import OBSERVED
from replicate.storage.record import Record
from trainables.errors import plural
from trainables.own.code import COMMAND_MODULE, FUNCTION_MODULE
from trainables.reads import fingerprints as kinds

CHANGES_LISTED = 8


def describe_change(key: str, now: str = "") -> str:
    kind, _, name = key.partition(":")
    if key == SET_ASIDE:
        return "they were set aside, to be computed again"
    if key == UNRECORDED:
        return "they have no record of what they read, as format 1 kept none"
    if key in OBSERVED:
        return "they may have read more than format 2 recorded"
    if name.startswith(COMMAND_MODULE):
        return "the command or its [metrics] have changed"
    if name.startswith(FUNCTION_MODULE):
        return "the function, or a global that it uses, has changed"
    if kind == kinds.LIBRARY:
        return f"the library {name} is now {now}" if now else f"the library {name} has changed"
    if kind == kinds.SHIPPED_MODEL:
        return f"the code of the model {name} has changed"
    if kind == kinds.VARIABLE:
        return f"the environment variable {name} has changed"
    if kind == kinds.VARIABLES:
        return f"an environment variable that starts with {name} has changed"
    name = name.removeprefix("./")
    if kind == kinds.LISTING:
        return f"the folder {name} holds other files"
    return f"{name} is gone" if now == kinds.ABSENT else f"{name} has changed"


def show_changes(changed: Collection[tuple[Record, Changes]], heading: str, advice: str) -> None:
    if not changed:
        return
    counts = Counter(
        text
        for _, changes in changed
        for text in sorted(set(starmap(describe_change, changes.items())))
    )
    out.print(f"{heading}: {plural(len(changed), 'stored run')}, as")
    for text, count in counts.most_common(CHANGES_LISTED):
        some = f" ({plural(count, 'run')})" if count < len(changed) else ""
        out.print(f"  {text}{some}")
    if len(counts) > CHANGES_LISTED:
        out.print(f"  and {len(counts) - CHANGES_LISTED} more inputs have changed")
    if advice:
        out.print(advice)
