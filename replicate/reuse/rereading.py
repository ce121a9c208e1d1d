"""Reads a command's stored runs again, when only the way to read their metrics has changed."""

import json
import uuid
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Any

from replicate.planning.source import Source
from replicate.reuse.divergence import ended_by, is_whole
from replicate.storage.input_lists import COMMAND_KEY, InputList, InputLists
from replicate.storage.record import Record, condition_of, result_columns
from replicate.storage.store import Files, Store, encode_records
from trainables.contract import Result, Run, matches
from trainables.errors import InputError
from trainables.own import reading
from trainables.own.code import COMMAND_MODULE
from trainables.own.curve import Diverged
from trainables.own.metric_files import form_of
from trainables.reads.redaction import Redactor
from trainables.worker.attempt import CUT


class Rereader:
    """Derives, from a run's log and files, the record that today's command would have made.

    A command's run id hashes its arguments, so a record of that id was the same program. The new
    record has the time of the old one, and so the decisions on that hold for both.
    """

    def __init__(self, source: Source, store: Store, lists: InputLists) -> None:
        assert source.spec.command
        self._source, self._command = source, source.spec.command
        self._store, self._lists = store, lists
        self._derived: dict[tuple[str, str | None], Record | None] = {}
        self._new_lists: dict[str, InputList] = {}  # by the id of the old one
        self._unstored: list[Record] = []
        self.count = 0  # of the runs whose log it has read
        self.warnings: dict[str, None] = {}

    def reread(self, record: Record, run: Run[Any]) -> Record | None:
        """Return None if the run has not left all that it would take."""
        if (key := (record.key, record.inputs)) not in self._derived:
            self._derived[key] = derived = self._derive(record, run)
            self._unstored += filter(None, [derived])
        return self._derived[key]

    def take_files(self) -> Files:
        """Return the new records, for the store."""
        records, self._unstored = self._unstored, []
        if not records:
            return {}
        lists = {one.id: asdict(one) for one in self._new_lists.values()}
        key, content = encode_records(records)
        return {f"inputs/{uuid.uuid4().hex[:16]}.json": json.dumps(lists).encode(), key: content}

    def _derive(self, record: Record, run: Run[Any]) -> Record | None:
        inputs = self._lists.of(record)
        if not inputs or "reading" not in inputs.code:  # format 2 kept no whole log
            return None
        columns = {}
        if inputs.code["reading"] != self._command.reading:
            if not (result := self._read(record, run)):
                return None
            columns = result_columns(result, run.wants_curve or record.curve is not None)
        about = {"model": self._source.spec.name, "parameters": condition_of(run)}
        changes: dict[str, Any] = about | columns | {"inputs": self._todays_list(inputs).id}
        return replace(record, **changes)

    def _read(self, record: Record, run: Run[Any]) -> Result | None:
        reader = reading.MetricReader(self._command, run.parameters, ended_by(record))
        try:
            log = self._store.read_log(record)
        except InputError:
            return None
        if CUT in log:
            return None
        folder = self._store.file(record.run_folder or "")
        sizes = folder.sizes() if record.run_folder else {}
        try:
            with suppress(Diverged):
                reader.feed(log.encode())
            files = reading.Files(sizes, lambda name: (folder / name).read() or b"")
            result, warnings = reader.result(files, wants_curve=True, is_whole=is_whole(record))
        except (InputError, TypeError, ValueError) as error:
            result, warnings = Result(error=f"Its metrics cannot be read: {error}"), []
        if self._needs_unkept_files(record, result):
            return None
        self.count += 1
        self.warnings |= dict.fromkeys(warnings)
        if record.status == "stopped":
            return Result("stopped", curve=result.curve)
        return result if is_whole(record) or result.status == "diverged" else None

    def _needs_unkept_files(self, record: Record, result: Result) -> bool:
        unkept, named = json.loads(record.unkept or "[]"), self._command.metrics_from
        if named:
            return any(matches(name, named) for name in unkept)
        return bool(result.metrics_from or result.error) and any(map(form_of, unkept))

    def _todays_list(self, inputs: InputList) -> InputList:
        if inputs.id not in self._new_lists:
            code = self._source.spec.code
            assert code
            (redactor := Redactor()).learn_from_code(code)
            module = redactor.redact(code.files[f"{COMMAND_MODULE}.py"]).decode()
            self._new_lists[inputs.id] = new = replace(
                inputs,
                fingerprints=inputs.fingerprints
                | {COMMAND_KEY: self._source.code_fingerprints[COMMAND_KEY]},
                code=inputs.code | {"command": module, "reading": self._command.reading},
            )
            self._lists.add(new)
        return self._new_lists[inputs.id]
