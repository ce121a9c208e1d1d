"""Turns the workers' events into records, for the ledger and the store."""

import json
import logging
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from safetensors.numpy import save

from replicate.planning.source import Source
from replicate.reuse.checkpoints import Checkpoints
from replicate.reuse.freshness import InputCheck
from replicate.reuse.ledger import Ledger
from replicate.storage.input_lists import (
    CODE,
    InputList,
    current_roots,
    make_archive,
    paths_of,
    secret_holders,
)
from replicate.storage.locations import place
from replicate.storage.record import Record, condition_of, result_columns
from replicate.storage.store import resume_key, weights_key
from replicate.storage.writer import Writer
from trainables.contract import Arrays, Result, Run
from trainables.hashing import stamp
from trainables.own.locations import OUR_ROOT
from trainables.probe import observe_loading
from trainables.reads import fingerprints as kinds
from trainables.reads.accesses import MET
from trainables.reads.fingerprints import fingerprint
from trainables.reads.inputs import Inputs
from trainables.reads.observer import Surroundings
from trainables.reads.redaction import Redactor, is_private_file
from trainables.worker.messages import Checkpoint, Event, FileSet, Outcome, RunFile, Saved, Underway

WEIGHTS_METADATA = ("parameters", "seed", "data_hash", "metrics", "device")
UNCHECKED_NAMED = 5

log = logging.getLogger(__name__)


def make_record(source: Source, run: Run[Any], outcome: Outcome, **others: Any) -> Record:
    result, data = outcome.result, source.data
    others = {"commit": None, **others}
    return Record(
        run_id=run.id,
        model=source.spec.name,
        model_version=source.ids.version,
        parameters=condition_of(run),
        seed=run.seed,
        **result_columns(result, run.wants_curve),
        seconds=outcome.seconds,
        data_name=data.name,
        data_hash=data.hash,
        data_kind=data.kind,
        data_path=data.path,
        versions=outcome.versions,
        device=outcome.device + (f", {outcome.cpus} cores" if outcome.cpus > 1 else ""),
        host=outcome.host,
        finished_at=outcome.finished_at,
        unkept=json.dumps(outcome.unkept) if outcome.unkept else None,
        writes=json.dumps(outcome.writes) if outcome.writes else None,
        timeout=outcome.timeout,
        cpus=outcome.cpus,
        resumes=outcome.resumes,
        has_weights=bool(result.weights),
        **others,
    )


class Recorder:
    """Stores what each event brings, with the inputs by which a later command can check it."""

    def __init__(
        self,
        sources: Sequence[Source],
        ledger: Ledger,
        writer: Writer,
        around: Surroundings,
        on_cluster: bool,
        resumes: bool = False,
    ) -> None:
        self._sources, self._ledger, self._writer = sources, ledger, writer
        self._around, self._on_cluster, self._began_ns = around, on_cluster, time.time_ns()
        self._archives = {f"code/{name}" for name in ledger.store.file("code").entries()}
        self._lists: dict[tuple[int, str], InputList] = {}  # by source, and the inputs' digest
        self._faults: dict[str, str] = {}  # why no run with a list may be stored, by its id
        self._unchecked: set[str] = set()
        self.project_files: set[str] = set()  # that runs have read, though no study lists them
        self._writers: dict[str, str] = {}  # the run that wrote each path outside its folder
        self._run_folders: dict[str, str] = {}
        self._finished: set[str] = set()  # since the last flush
        self._unkept: dict[str, str] = {}  # why a run's files are not whole
        self._checkpoints, self._resumes = Checkpoints(ledger.store, writer), resumes
        self._commit_of, self._stored_code = cache(_describe_commit), cache(self._store_code)
        self._data_inputs = cache(self._observe_loading)
        self._redactor, self._environments_secrets = Redactor(), Redactor()
        for code in filter(None, {source.spec.code for source in sources}):
            self._redactor.learn_from_code(code)

    def usable_checkpoints(self, run_ids: set[str]) -> dict[str, Sequence[FileSet]]:
        """Pick the runs that can go on. A model's own checkpoint has no sets of files."""
        usable: dict[str, Sequence[FileSet]] = {}
        for run_id in run_ids & self._checkpoints.run_ids:
            check, has_inputs = self._check(run_id), bool(self._input_list(run_id, None))
            if self._checkpoints.state_is_usable(run_id, check, has_inputs):
                usable[run_id] = ()
            elif self._resumes and (sets := self._checkpoints.usable_sets(run_id, check)):
                usable[run_id] = sets
        return usable

    def add(self, event: Event) -> Event:
        """Store what an event brings, and return the event as it was recorded."""
        match event:
            case Checkpoint(run_id, content, inputs):
                self._checkpoints.add_state(run_id, content, self._input_list(run_id, inputs))
            case Saved(run_id, sets, inputs):
                listed = self._input_list(run_id, inputs)
                assert listed
                self._checkpoints.add_sets(run_id, sets, listed)
            case RunFile(is_for_resuming=True):
                self._add_file_to_resume_from(event)
            case RunFile():
                self._add_file(event)
            case Underway():
                return replace(event, log=self._redactor.redact_text(event.log))
            case Outcome():
                return self._add_outcome(event)
        return event

    def flush(self) -> None:
        """Write the records so far, and then delete the checkpoints that they make needless."""
        self._writer.flush()
        self.discard_checkpoints(self._finished)
        self._finished.clear()

    def discard_checkpoints(self, run_ids: set[str]) -> None:
        for run_id in run_ids & self._checkpoints.run_ids:
            self._checkpoints.delete(run_id)

    def _check(self, run_id: str) -> InputCheck:
        check = self._ledger.checks[self._ledger.runs[run_id].source]
        assert isinstance(check, InputCheck)
        return check

    def _put(self, key: str, content: bytes | Path) -> None:
        if isinstance(content, Path):
            self._writer.put_file(key, content)
        else:
            self._writer.put(key, content)

    def _add_file_to_resume_from(self, file: RunFile) -> None:
        try:
            self._put(resume_key(file.run_id, file.name), file.content)
            self._checkpoints.note_file(file.run_id, file.name)
        except OSError as error:
            log.warning(f"a checkpoint of run {file.run_id} cannot be kept: {error.strerror}.")

    def _add_file(self, file: RunFile) -> None:
        # A folder for each record, so that computing a run again replaces no file.
        new = f"files/{file.run_id}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
        key, content = f"{self._run_folders.setdefault(file.run_id, new)}/{file.name}", file.content
        redactor = self._redactor
        if (
            redactor.is_in_file(content)
            if isinstance(content, Path)
            else redactor.names_in(content)
        ):
            self._writer.put_all(self._ledger.decisions.note_secrets([key]))
        try:
            self._put(key, content)
        except OSError as error:
            assert isinstance(content, Path)
            rescued = Path(tempfile.gettempdir(), f"unkept-{file.run_id}", file.name)
            rescued.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(content, rescued)
            self._unkept[file.run_id] = (
                f"Its file {file.name} cannot be stored ({error.strerror}), and lies at {rescued}."
            )

    def _add_outcome(self, outcome: Outcome) -> Outcome:
        """Record an outcome, and return it without secrets, and failed if it cannot count."""
        run, result = self._ledger.runs[outcome.run_id], outcome.result
        source, inputs = self._sources[run.source], self._input_list(run.id, outcome.inputs)
        if inputs and self._check(run.id).lists.add(inputs):
            self._writer.add_input_list(inputs)
        if fault := inputs and self._find_fault(outcome, inputs):
            cause = f"{result.error}\n" if result.status == "failed" else ""
            result = Result("failed", error=cause + fault)
        redact = self._redactor.redact_text
        result = replace(result, error=result.error and redact(result.error))
        outcome = replace(outcome, result=result, log=redact(outcome.log))
        record = make_record(
            source,
            run,
            outcome,
            commit=self._commit_of(source.spec.code and source.spec.code.folder),
            inputs=inputs.id if inputs else None,
            log=self._writer.add_log(run.id, outcome.log) if outcome.log else None,
            run_folder=self._run_folders.pop(run.id, None),
        )
        self._ledger.add(record)
        self._writer.add_record(record)
        if result.status != "failed":
            self._finished.add(run.id)
        if result.weights:
            self._keep_weights(result.weights, record)
        return outcome

    def _find_fault(self, outcome: Outcome, inputs: InputList) -> str | None:
        """Find what only the driver can see, as it hears from all nodes and has the project."""
        run_id, writers = outcome.run_id, self._writers
        met = [path for path in paths_of(inputs, kinds.FILE) if path in writers] if writers else []
        writers |= {path: run_id for path, is_open in outcome.writes.items() if not is_open}
        if others := [path for path in met if writers[path] != run_id]:
            return MET.format(others[0])
        texts = [value for value in outcome.result.metrics.values() if isinstance(value, str)]
        if names := self._environments_secrets.names_in("\n".join(texts).encode(errors="replace")):
            return f"A result of the run holds the secret {names[0]}, which would be in its tables."
        return self._unkept.pop(run_id, None) or self._faults.get(inputs.id)

    def _keep_weights(self, weights: Arrays, record: Record) -> None:
        about = {name: str(getattr(record, name)) for name in WEIGHTS_METADATA}
        self._writer.put(weights_key(record.run_id), save(dict(weights), about))
        self._ledger.with_weights.add(record.run_id)
        if not self._ledger.records[record.run_id].agrees_with(record):
            log.warning(
                f"run {record.run_id} was trained again for its weights, and rounding gave other "
                "scores than the stored ones. The weights file's metadata has its own."
            )

    def _input_list(self, run_id: str, inputs: Inputs | None) -> InputList | None:
        """Return None for a shipped model's run whose id already says which code made it."""
        position = self._ledger.runs[run_id].source
        source = self._sources[position]
        if not (code := source.spec.code):
            is_in_id = source.model.version == source.ids.version
            return None if is_in_id else InputList(source.code_fingerprints)
        inputs = inputs or Inputs()
        if earlier := self._checkpoints.read_before.get(run_id):
            inputs = _of_both_attempts(earlier, inputs)
        if (key := (position, inputs.digest)) not in self._lists:
            inputs |= self._data_inputs(position)
            found, missed = self._as_seen_here(inputs, source)
            bare = InputList(found | source.code_fingerprints, current_roots(code))
            self.project_files.update(
                key[len("file:./") :]
                for key, value in found.items()
                if key.startswith("file:./") and value != kinds.ABSENT
            )
            self._redactor.learn(inputs.sources)
            self._redactor.learn_from_disk(secret_holders(bare))
            sources = {
                path.lstrip("/"): content
                for path, content in inputs.sources.items()
                if not is_private_file(path)
            }
            stored = self._stored_code(position) | {"elsewhere": self._archive(sources)}
            self._lists[key] = replace(bare, code=stored)
            if missed:
                self._faults[self._lists[key].id] = (
                    f"The run's node lacks {missed[0]}, or has another version. List it under "
                    "`include`, so that it travels."
                )
        return self._lists[key]

    def _observe_loading(self, position: int) -> Inputs:
        spec, path = self._sources[position].spec, self._sources[position].data.path
        if spec.kind != "class":
            return Inputs()
        return observe_loading(spec, place(path).local_file() if path else None, self._around)

    def _as_seen_here(self, inputs: Inputs, source: Source) -> tuple[dict[str, str], list[str]]:
        """Return the fingerprints, and the project's files that a node has seen differently.

        For any other such input the driver's view counts, or the run would be outdated for ever.
        """
        assert source.spec.code
        found, missed, unchecked = {}, list[str](), list[str]()
        for key, value in inputs.fingerprints.items():
            kind, _, name = key.partition(":")
            if kind == kinds.MODULE and _is_hashed_already(name, value, source):
                continue
            found[key] = value
            if kind in (kinds.VARIABLE, kinds.VARIABLES):
                found[key] = fingerprint(kind, name)
                unchecked += [name] if self._on_cluster and value != found[key] else []
            elif self._on_cluster:
                is_path = kind in kinds.PATH_KINDS
                path = os.path.normpath(Path(source.spec.code.folder, name)) if is_path else name
                was_edited = is_path and (stamp(path) or [0, 0, 0])[2] > self._began_ns
                if (here := fingerprint(kind, path)) != value and not was_edited:
                    found[key] = here
                    (missed if name.startswith(".") else unchecked).append(path)
        if new := [name for name in unchecked if name not in self._unchecked]:
            self._unchecked.update(new)
            more = f" and {len(new) - UNCHECKED_NAMED} more" if new[UNCHECKED_NAMED:] else ""
            log.warning(
                f"a node sees {', '.join(new[:UNCHECKED_NAMED])}{more} differently from this "
                "machine, so a change there cannot be checked. After one, use --recompute."
            )
        return found, missed

    def _store_code(self, position: int) -> dict[str, str]:
        spec = self._sources[position].spec
        code = spec.code
        assert code
        # Apart, so that an edit to the code does not store large included files again.
        included = {name: code.files[name] for name in code.included}
        beside = {name: content for name, content in code.files.items() if name not in included}
        archives = {"beside": self._archive(beside), "included": self._archive(included)}
        entry = {"module": code.module, "attribute": code.attribute}
        entry |= {"reading": spec.command.reading} if spec.command else {}
        return {"kind": spec.kind, "shipped": spec.shipped} | entry | archives

    def _archive(self, files: dict[str, bytes]) -> str:
        key, content = make_archive(
            {name: self._redactor.redact(one) for name, one in files.items()}
        )
        if key not in self._archives:
            self._archives.add(key)
            self._writer.put(key, content)
        return key


def _of_both_attempts(earlier: Inputs, later: Inputs) -> Inputs:
    """A run whose attempts saw a file in two states is up to date with neither."""
    found = {**earlier.fingerprints, **later.fingerprints}
    for key, then in earlier.fingerprints.items():
        if key.startswith(f"{kinds.FILE}:") and found[key] != then:
            found[key] = kinds.UNSTABLE
    return Inputs(found, later.sources)


def _is_hashed_already(path: str, value: str, source: Source) -> bool:
    return any(
        value == known and path.endswith(f"/{key.removeprefix(f'{CODE}:')}")
        for key, known in source.code_fingerprints.items()
    )


def _describe_commit(folder: str | None) -> str | None:
    """Name the commit of the repository that holds a user's folder, or else this project's."""
    if not (folder or (OUR_ROOT / ".git").exists()):
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
    try:
        done = subprocess.run(command, cwd=folder or OUR_ROOT, capture_output=True, check=False)
    except OSError:
        return None
    return done.stdout.decode().strip() or None
