"""Turns what a worker saw a run read into a list that the driver can check later."""

import logging
import time
from functools import cached_property

from replicate.storage.input_lists import CODE, InputList, current_roots, make_archive
from replicate.storage.outbox import Outbox
from replicate.storage.record import Origin
from trainables.own import fingerprints as kinds
from trainables.own.fingerprints import fingerprint, stamp
from trainables.own.inputs import Inputs

UNCHECKED_NAMED = 5

log = logging.getLogger(__name__)


class InputRecorder:
    """Makes each distinct list once, and stores the code that goes with it."""

    def __init__(
        self, origin: Origin, outbox: Outbox, archives: set[str], on_cluster: bool
    ) -> None:
        self._origin, self._outbox, self._on_cluster = origin, outbox, on_cluster
        self._archives = archives  # those that the store has
        self._began_ns = time.time_ns()
        self._lists: dict[str, InputList] = {}
        self._unchecked: set[str] = set()

    def list_for(self, inputs: Inputs | None) -> InputList | None:
        """Return None for a shipped model's run whose id already says which code made it."""
        origin = self._origin
        if not origin.code:
            is_in_id = set(origin.code_fingerprints.values()) == {str(origin.id_version)}
            return None if is_in_id else InputList(dict(origin.code_fingerprints))
        inputs = inputs or Inputs()
        if inputs.digest not in self._lists:
            sources = {path.lstrip("/"): source for path, source in inputs.sources.items()}
            code = self._travelling_code | {"elsewhere": self._archive(sources)}
            found = self._as_seen_here(inputs) | dict(origin.code_fingerprints)
            self._lists[inputs.digest] = InputList(found, current_roots(origin.code), code)
        return self._lists[inputs.digest]

    def _as_seen_here(self, inputs: Inputs) -> dict[str, str]:
        """Put the driver's view where a node's differs, or the run would be outdated for ever."""
        found, unchecked = {}, []
        for key, value in inputs.fingerprints.items():
            kind, _, name = key.partition(":")
            if kind == kinds.MODULE and self._is_hashed_already(name, value):
                continue
            found[key] = value
            is_compared = self._on_cluster or kind == kinds.VARIABLE
            if is_compared and (here := fingerprint(kind, name)) != value:
                times = stamp(name) if kind in kinds.PATH_KINDS else None
                if not (times and times[2] > self._began_ns):  # or it was edited meanwhile
                    found[key] = here
                    unchecked += [name] if self._on_cluster else []
            elif value == kinds.TOO_LARGE and key not in self._unchecked:
                self._unchecked.add(key)
                log.warning(
                    f"the folder {name} is too large to check as a whole. Only the files that "
                    "Python sees a run open in it count as inputs."
                )
        if new := [name for name in unchecked if name not in self._unchecked]:
            self._unchecked.update(new)
            more = f" and {len(new) - UNCHECKED_NAMED} more" if new[UNCHECKED_NAMED:] else ""
            log.warning(
                f"a node sees {', '.join(new[:UNCHECKED_NAMED])}{more} differently from this "
                "machine, so a change there cannot be checked. After one, use --recompute."
            )
        return found

    def _is_hashed_already(self, path: str, value: str) -> bool:
        return any(
            value == known and path.endswith(f"/{key.removeprefix(f'{CODE}:')}")
            for key, known in self._origin.code_fingerprints.items()
        )

    @cached_property
    def _travelling_code(self) -> dict[str, str]:
        code = self._origin.code
        assert code
        # Apart, so that an edit to the code does not store large included files again.
        included = {name: code.files[name] for name in code.included}
        beside = {name: content for name, content in code.files.items() if name not in included}
        archives = {"beside": self._archive(beside), "included": self._archive(included)}
        return {"module": code.module, "attribute": code.attribute} | archives

    def _archive(self, files: dict[str, bytes]) -> str:
        key, content = make_archive(files)
        if key not in self._archives:
            self._archives.add(key)
            self._outbox.put(key, content)
        return key
