"""Whether a stored run is still what running it now would give."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import PurePosixPath

from replicate.reuse.rereading import Rereader
from replicate.storage.input_lists import CODE, OBSERVED, InputList, InputLists
from replicate.storage.record import Record
from trainables.hashing import hash_bytes
from trainables.own.code import COMMAND_MODULE, FUNCTION_MODULE
from trainables.own.locations import is_within
from trainables.reads import fingerprints as kinds
from trainables.reads.fingerprints import ABSENT, fingerprint_all
from trainables.reads.outside_files import author_of

UNRECORDED = "unrecorded:"  # the change in a run of which nobody knows what it read

GENERATED = {COMMAND_MODULE: "the command", FUNCTION_MODULE: "the function"}
CHANGES_NAMED = 5

Changes = Mapping[str, str]  # each changed input's key, and its fingerprint now


class Check:
    """Goes by what a study's last `run` found, and looks at no input. For `status` and `report`."""

    accepts_changes = False

    rereader: Rereader | None = None

    def __init__(
        self,
        current: Collection[str] = (),
        outdated: Collection[str] = (),
        accepted: Mapping[str, str] | None = None,
    ) -> None:
        """All go by the ids of input lists, with "" for a record that has none."""
        self.current, self._outdated, self._accepted = set(current), set(outdated), accepted or {}

    def accepted_changes(self, record: Record) -> str | None:
        """Name the inputs that have changed since a record that counts, for a table."""
        return self._accepted.get(record.inputs or "")

    def changes(self, record: Record) -> Changes:
        return {"inputs:": ""} if (record.inputs or "") in self._outdated else {}

    def add_outputs(self, paths: Iterable[str]) -> None:
        """Learn of paths that the study's runs write to, which a look at them must leave out."""


class InputCheck(Check):
    """Compares what each run read with how it is now."""

    def __init__(
        self,
        lists: InputLists,
        code_fingerprints: Mapping[str, str],
        roots: Sequence[str],
        current: Collection[str] = (),
        accepts_changes: bool = False,
    ) -> None:
        super().__init__(current)
        self.lists, self.accepts_changes = lists, accepts_changes
        self._code, self._roots = code_fingerprints, roots
        self._outputs: dict[str, set[str]] = defaultdict(set)  # names on the way to one, by folder
        self.forget()

    def forget(self) -> None:
        """Look at every input anew."""
        self._now: dict[tuple[str, str], str] = {}
        self._changes: dict[tuple[str | None, int], Changes] = {}

    def add_outputs(self, paths: Iterable[str]) -> None:
        for path in map(PurePosixPath, paths):
            self._outputs.setdefault(str(path), set())
            for part in [path, *path.parents][:-1]:
                self._outputs[str(part.parent)].add(part.name)
            self._changes = {}

    def changes(self, record: Record) -> Changes:
        key = record.inputs, record.model_version
        if key not in self._changes:
            self._changes[key] = self.compare(self.lists.of(record))
        return self._changes[key]

    def accepted_changes(self, record: Record) -> str | None:
        changed = self.changes(record).keys() - {*OBSERVED, UNRECORDED}
        names = sorted({PurePosixPath(key.partition(":")[2]).name for key in changed})
        names = [GENERATED.get(name.partition(".")[0], name) for name in names]
        return ", ".join(names[:CHANGES_NAMED] + ["others"] * (len(names) > CHANGES_NAMED)) or None

    def compare(self, inputs: InputList | None) -> Changes:
        if inputs is None:
            return {UNRECORDED: hash_bytes(repr(sorted(self._code.items())).encode())}
        then = inputs.fingerprints
        changes = {key: now for key, now in self._code.items() if then.get(key) != now}
        places = {key: self._places(key, inputs.roots) for key in then.keys() - self._code.keys()}
        wanted = {pair for pairs in places.values() for pair in pairs if pair[0] != CODE}
        self._now |= fingerprint_all(wanted - self._now.keys())
        for key, pairs in places.items():
            if (now := self._change_in(key, then[key], pairs)) is not None:
                changes[key] = now
        return dict(sorted(changes.items()))

    def _change_in(self, key: str, then: str, places: list[tuple[str, str]]) -> str | None:
        kind, _, name = key.partition(":")
        if kind == CODE:
            return ABSENT
        # What runs make outside their folders is no input of theirs.
        if name in self._outputs and kind == kinds.FOUND:
            return None
        if kind == kinds.CACHED and author_of(name):
            return None
        states = [self._now[place] for place in places]
        present = [state for state in states if state != ABSENT]
        if kind == kinds.LISTING and name in self._outputs:

            def names(listing: str) -> str:
                found = set() if listing == ABSENT else set(listing.split("/"))
                return "/".join(sorted(found - self._outputs[name] - {""}))

            then, present = names(then), [names(state) for state in states[:1]]
        if not present:
            return None if then == ABSENT or kind == kinds.CACHED else ABSENT
        now = next((state for state in present if state != then), None)
        return hash_bytes(os.fsencode(now)) if now is not None and kind == kinds.LISTING else now

    def _places(self, key: str, roots: Sequence[str]) -> list[tuple[str, str]]:
        """Give an input's kind and path, and where that leads if the project or a package moved."""
        kind, _, path = key.partition(":")
        if kind not in kinds.PATH_KINDS:
            return [(kind, path)]
        if path.startswith("."):
            return [(kind, os.path.normpath(f"{self._roots[0]}/{path}"))]
        moves = [(roots[0], self._roots[0])] if roots[0] != self._roots[0] else []
        for old in set(roots[1:]) - set(self._roots):
            if is_within(path, old):
                moves += [(old, new) for new in self._roots[1:] if new not in roots]
        moved = [os.path.normpath(f"{new}/{os.path.relpath(path, old)}") for old, new in moves]
        return [(kind, place) for place in (path, *moved)]
