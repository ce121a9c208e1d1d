"""Finds runs that have met through a file outside their folders, such as /scratch/last.npy."""

import json
import logging
from collections import defaultdict
from collections.abc import Iterable

from replicate.storage.input_lists import InputList
from replicate.storage.record import Record
from trainables.own.fingerprints import ABSENT, FILE, MADE, fingerprint
from trainables.own.inputs import Write

CLASH = "The run read {}, which {}, so its result may be partly {}. {}"
OWN_FOLDER = "Use a relative path, which leads into the run's own folder."

log = logging.getLogger(__name__)


class Clashes:
    """Who read and who wrote each outside file. One that is written once is an ordinary input."""

    def __init__(self) -> None:
        self._contents: dict[str, dict[str, str]] = defaultdict(dict)  # by path, and then by run
        self._rewriters: dict[str, set[str]] = defaultdict(set)
        # Many runs share one list of inputs, so readers are kept in groups.
        self._groups_reading: dict[str, list[set[str]]] = defaultdict(list)
        self._groups: dict[str, tuple[set[str], set[str]]] = {}  # a list's paths, and its runs
        self._leftovers: dict[str, Write] = {}
        self._has_warned = False

    def recall(self, record: Record, inputs: InputList | None, on_cluster: bool) -> None:
        """Take in a stored run that counts. What it wrote is history once the file is gone."""
        writes = _writes_of(record).items()
        kept = {
            path: write for path, write in writes if on_cluster or fingerprint(FILE, path) != ABSENT
        }
        self._note(record.run_id, inputs, kept)

    def recall_leftovers(self, records: Iterable[Record]) -> None:
        """Note the files that runs which no longer count have left as they are now."""
        for record in records:
            for path, write in _writes_of(record).items():
                if fingerprint(FILE, path) == write.content:
                    self._leftovers[path] = write

    def add(self, record: Record, inputs: InputList | None) -> dict[str, str]:
        """Take in a new run. Return those now known to have read another's file, and why."""
        run_id, writes = record.run_id, _writes_of(record)
        read, victims = self._note(run_id, inputs, writes), {}
        for path in sorted(read & self._leftovers.keys()):
            if self._leftovers[path].was_rewritten:
                remedy = f"Remove the file. {OWN_FOLDER}"
                victims[run_id] = CLASH.format(path, "an outdated run left", "that run's", remedy)
            else:
                self._warn(path)
        for path in sorted((read & self._contents.keys()) | writes.keys()):
            differs = len(set(self._contents[path].values())) > 1
            readers = set().union(*self._groups_reading[path]) if path in writes else {run_id}
            for reader in readers:
                if differs or self._rewriters[path] - {reader}:
                    victims[reader] = CLASH.format(
                        path, "other runs write to", "theirs", OWN_FOLDER
                    )
                elif reader not in self._contents[path]:
                    self._warn(path)
        return victims

    def _note(self, run_id: str, inputs: InputList | None, writes: dict[str, Write]) -> set[str]:
        """Remember what a run did, and return the files that it found there and read."""
        for path, write in writes.items():
            self._contents[path][run_id] = write.content
            if write.was_rewritten:
                self._rewriters[path].add(run_id)
            if write.was_read:
                self._groups_reading[path].append({run_id})
        if not inputs:
            return set()
        if inputs.id not in self._groups:
            keys = [
                key.partition(":") for key, value in inputs.fingerprints.items() if value != ABSENT
            ]
            paths = {name for kind, _, name in keys if kind in (FILE, MADE)}
            self._groups[inputs.id] = paths, set()
            for path in paths:
                self._groups_reading[path].append(self._groups[inputs.id][1])
        paths, runs = self._groups[inputs.id]
        runs.add(run_id)
        return paths

    def _warn(self, path: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                f"runs read {path}, which another run wrote. That is right for a download. If it "
                "holds what that run learned or computed with its own settings, these results are "
                f"wrong. {OWN_FOLDER}"
            )


def is_clash(record: Record) -> bool:
    return (record.error or "").endswith(OWN_FOLDER)


def _writes_of(record: Record) -> dict[str, Write]:
    writes = {path: Write(*fields) for path, fields in json.loads(record.writes or "{}").items()}
    return {path: write for path, write in writes.items() if write.content}
