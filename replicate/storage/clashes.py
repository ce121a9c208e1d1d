"""Finds runs that have met through a file outside their folders, such as /scratch/last.npy."""

import json
from collections import defaultdict

from replicate.storage.input_lists import InputList
from replicate.storage.record import Record
from trainables.own.fingerprints import ABSENT, FILE
from trainables.own.inputs import Write


class Clashes:
    """Who read and who wrote each outside file. One that is written once is an ordinary input."""

    def __init__(self) -> None:
        self._contents: dict[str, dict[str, str]] = defaultdict(dict)  # by path, and then by run
        self._rewriters: dict[str, set[str]] = defaultdict(set)
        self._contested: set[str] = set()
        # Many runs share one list of inputs, so readers are kept in groups.
        self._groups_reading: dict[str, list[set[str]]] = defaultdict(list)
        self._groups: dict[str, tuple[set[str], set[str]]] = {}  # a list's paths, and its runs

    def add(self, record: Record, inputs: InputList | None) -> dict[str, str]:
        """Take in a run. Return those now known to have read another's file, with its path."""
        run_id, read = record.run_id, set[str]()
        if inputs:
            paths, runs = self._groups.get(inputs.id) or self._add_group(inputs)
            runs.add(run_id)
            read = paths & self._contested
        written = set()
        for path, fields in json.loads(record.writes or "{}").items():
            if (write := Write(*fields)).content:
                written.add(path)
                self._contested.add(path)
                self._contents[path][run_id] = write.content
                if write.was_rewritten:
                    self._rewriters[path].add(run_id)
                if write.was_read:
                    self._groups_reading[path].append({run_id})
        victims = {}
        for path in sorted(read | written):
            differs = len(set(self._contents[path].values())) > 1
            if differs or self._rewriters[path]:
                readers = set().union(*self._groups_reading[path]) if path in written else {run_id}
                for reader in readers:
                    if differs or self._rewriters[path] - {reader}:
                        victims[reader] = path
        return victims

    def _add_group(self, inputs: InputList) -> tuple[set[str], set[str]]:
        keys = [key.partition(":") for key, value in inputs.fingerprints.items() if value != ABSENT]
        group = self._groups[inputs.id] = {name for kind, _, name in keys if kind == FILE}, set()
        for path in group[0]:
            self._groups_reading[path].append(group[1])
        return group


def describe_clash(path: str) -> str:
    return (
        f"The run read {path}, which other runs write to, so its result may be partly theirs. "
        "Use a relative path, which leads into the run's own folder."
    )
