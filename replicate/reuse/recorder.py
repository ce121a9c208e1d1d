"""Turns the workers' events into records, for the ledger and the store."""

import json
import logging
import subprocess
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any

from safetensors.numpy import save

from replicate.planning.source import Source
from replicate.reuse.clashes import Clashes, is_clash
from replicate.reuse.decisions import SET_ASIDE
from replicate.reuse.freshness import InputCheck
from replicate.reuse.ledger import Ledger
from replicate.storage.input_lists import CODE, InputList, current_roots, make_archive
from replicate.storage.record import Record, condition_of
from replicate.storage.store import checkpoint_key, weights_key
from replicate.storage.writer import Writer
from trainables.contract import Arrays, Result, Run
from trainables.own import fingerprints as kinds
from trainables.own.fingerprints import fingerprint, stamp
from trainables.own.inputs import Inputs
from trainables.own.locations import OUR_ROOT
from trainables.worker.messages import Checkpoint, Event, Outcome, RunFile

WEIGHTS_METADATA = ("parameters", "seed", "data_hash", "metrics", "device")
UNCHECKED_NAMED = 5

log = logging.getLogger(__name__)


def make_record(source: Source, run: Run[Any], outcome: Outcome, **others: str | None) -> Record:
    result, data = outcome.result, source.data
    return Record(
        run_id=run.id,
        model=source.spec.name,
        model_version=source.ids.version,
        parameters=condition_of(run),
        seed=run.seed,
        status=result.status,
        metrics=json.dumps(result.metrics),
        # An empty curve says that one was asked for, and that the model has none to give.
        curve=json.dumps(result.curve or {}) if result.curve or run.wants_curve else None,
        items=None if result.items is None else json.dumps(result.items),
        error=result.error,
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
        **{"commit": None, **others},
    )


class Recorder:
    """Stores what each event brings, with the inputs by which a later command can check it."""

    def __init__(
        self, sources: Sequence[Source], ledger: Ledger, writer: Writer, on_cluster: bool
    ) -> None:
        self._sources, self._ledger, self._writer = sources, ledger, writer
        self._on_cluster, self._began_ns = on_cluster, time.time_ns()
        self._archives = {f"code/{name}" for name in ledger.store.file("code").entries()}
        self._lists: dict[tuple[int, str], InputList] = {}  # by source, and the inputs' digest
        self._unchecked: set[str] = set()
        self._run_folders: dict[str, str] = {}
        self._read_before_checkpoint: dict[str, Inputs] = {}
        self._checkpointed = ledger.store.run_ids_in("checkpoints")
        self._commit_of, self._stored_code = cache(_describe_commit), cache(self._store_code)
        self.clashes = Clashes()
        for record in ledger.records.values():
            self.clashes.recall(record, self._check(record.run_id).lists.of(record), on_cluster)
        self.clashes.recall_leftovers(
            record
            for record in ledger.all_records()
            if record.writes and (is_clash(record) or ledger.changes(record))
        )

    def usable_checkpoints(self, run_ids: set[str]) -> set[str]:
        """Of these runs, pick those with a checkpoint whose inputs are unchanged."""
        return set(filter(self._is_checkpoint_usable, run_ids & self._checkpointed))

    def add(self, event: Event) -> Event:
        """Store what an event brings, and return the event as it was recorded."""
        if isinstance(event, Checkpoint):
            self._add_checkpoint(event)
        elif isinstance(event, RunFile):
            # A folder for each record, so that computing a run again replaces no file.
            new = f"files/{event.run_id}/{datetime.now(UTC):%Y%m%dT%H%M%S%f}"
            folder = self._run_folders.setdefault(event.run_id, new)
            self._writer.put(f"{folder}/{event.name}", event.content)
        return self._add_outcome(event) if isinstance(event, Outcome) else event

    def flush(self) -> None:
        """Write the records so far, and then delete the checkpoints that they make needless."""
        self._writer.flush()
        for run_id in list(self._checkpointed):
            if (run := self._ledger.runs.get(run_id)) and self._ledger.is_stored(run):
                self._checkpointed.discard(run_id)
                for key in (checkpoint_key(run_id), _checkpoint_inputs_key(run_id)):
                    self._writer.attempt(self._ledger.store.file(key).delete)

    def _check(self, run_id: str) -> InputCheck:
        check = self._ledger.checks[self._ledger.runs[run_id].source]
        assert isinstance(check, InputCheck)
        return check

    def _add_checkpoint(self, checkpoint: Checkpoint) -> None:
        run_id = checkpoint.run_id
        inputs = self._input_list(run_id, checkpoint.inputs)
        self._writer.put(checkpoint_key(run_id), checkpoint.content)
        if inputs:
            self._writer.put(_checkpoint_inputs_key(run_id), json.dumps(asdict(inputs)).encode())
        self._checkpointed.add(run_id)

    def _add_outcome(self, outcome: Outcome) -> Outcome:
        """Record an outcome, and return it: as a failure, if the run has met another."""
        run = self._ledger.runs[outcome.run_id]
        source, inputs = self._sources[run.source], self._input_list(run.id, outcome.inputs)
        if inputs and self._check(run.id).lists.add(inputs):
            self._writer.add_input_list(inputs)
        record = make_record(
            source,
            run,
            outcome,
            commit=self._commit_of(source.spec.code and source.spec.code.folder),
            inputs=inputs.id if inputs else None,
            log=self._writer.add_log(run.id, outcome.log) if outcome.log else None,
            run_folder=self._run_folders.pop(run.id, None),
        )
        victims = self.clashes.add(record, inputs) if source.spec.code else {}
        if reason := victims.pop(run.id, None):
            record = _as_failure(record, reason)
            outcome = replace(outcome, result=Result("failed", error=record.error))
        self._keep(record)
        self._fail_earlier_runs(victims)
        if outcome.result.weights:
            self._keep_weights(outcome.result.weights, record)
        return outcome

    def _keep(self, record: Record) -> None:
        self._ledger.add(record)
        self._writer.add_record(record)

    def _fail_earlier_runs(self, victims: dict[str, str]) -> None:
        for run_id, reason in victims.items():
            record = self._ledger.records.get(run_id)
            if record and record.status != "failed":
                self._writer.put_all(self._ledger.decisions.set_aside([record]))
                self._ledger.withdraw(record, {SET_ASIDE: ""})
                self._keep(replace(_as_failure(record, reason), finished_at=datetime.now(UTC)))

    def _keep_weights(self, weights: Arrays, record: Record) -> None:
        about = {name: str(getattr(record, name)) for name in WEIGHTS_METADATA}
        self._writer.put(weights_key(record.run_id), save(dict(weights), about))
        self._ledger.with_weights.add(record.run_id)
        if self._ledger.records[record.run_id].metrics != record.metrics:
            log.warning(
                f"run {record.run_id} was trained again for its weights, and rounding gave other "
                "scores than the stored ones. The weights file's metadata has its own."
            )

    def _is_checkpoint_usable(self, run_id: str) -> bool:
        check = self._check(run_id)
        if content := self._ledger.store.file(_checkpoint_inputs_key(run_id)).read():
            inputs = InputList(**json.loads(content))
            if is_usable := check.accepts_changes or not check.compare(inputs):
                self._read_before_checkpoint[run_id] = Inputs(inputs.fingerprints)
            return is_usable
        return check.accepts_changes or not self._input_list(run_id, None)

    def _input_list(self, run_id: str, inputs: Inputs | None) -> InputList | None:
        """Return None for a shipped model's run whose id already says which code made it."""
        position = self._ledger.runs[run_id].source
        source = self._sources[position]
        if not (code := source.spec.code):
            is_in_id = source.model.version == source.ids.version
            return None if is_in_id else InputList(source.code_fingerprints)
        inputs = inputs or Inputs()
        if earlier := self._read_before_checkpoint.get(run_id):
            inputs = Inputs({**earlier.fingerprints, **inputs.fingerprints}, inputs.sources)
        if (key := (position, inputs.digest)) not in self._lists:
            inputs |= source.data_inputs
            sources = {path.lstrip("/"): content for path, content in inputs.sources.items()}
            stored = self._stored_code(position) | {"elsewhere": self._archive(sources)}
            found = self._as_seen_here(inputs, source) | source.code_fingerprints
            self._lists[key] = InputList(found, current_roots(code), stored)
        return self._lists[key]

    def _as_seen_here(self, inputs: Inputs, source: Source) -> dict[str, str]:
        """Put the driver's view where a node's differs, or the run would be outdated for ever."""
        found, unchecked = {}, []
        for key, value in inputs.fingerprints.items():
            kind, _, name = key.partition(":")
            if kind == kinds.MODULE and _is_hashed_already(name, value, source):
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

    def _store_code(self, position: int) -> dict[str, str]:
        spec = self._sources[position].spec
        code = spec.code
        assert code
        # Apart, so that an edit to the code does not store large included files again.
        included = {name: code.files[name] for name in code.included}
        beside = {name: content for name, content in code.files.items() if name not in included}
        archives = {"beside": self._archive(beside), "included": self._archive(included)}
        entry = {"module": code.module, "attribute": code.attribute}
        return {"kind": spec.kind, "shipped": spec.shipped} | entry | archives

    def _archive(self, files: dict[str, bytes]) -> str:
        key, content = make_archive(files)
        if key not in self._archives:
            self._archives.add(key)
            self._writer.put(key, content)
        return key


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


def _checkpoint_inputs_key(run_id: str) -> str:
    return f"checkpoints/{run_id}.inputs.json"


def _as_failure(record: Record, reason: str) -> Record:
    return replace(record, status="failed", metrics="{}", items=None, error=reason)
