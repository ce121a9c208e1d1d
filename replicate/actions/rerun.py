"""Computes one stored run again, without Ray, in the way that a worker would."""

import json
import math
import os
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from replicate.executors.base import data_files, make_task, worker_environment
from replicate.executors.hardware import local_hardware
from replicate.options import RunOptions
from replicate.planning.header import Header
from replicate.planning.models import find_spec, with_code
from replicate.planning.old_headers import version_in_format_1
from replicate.planning.registry import shipped_spec
from replicate.planning.source import IdScheme, Source
from replicate.planning.study import SourceKeys
from replicate.reporting.folder import list_folders
from replicate.reuse.decisions import SET_ASIDE, Decisions
from replicate.reuse.divergence import ended_by
from replicate.reuse.freshness import Changes, InputCheck
from replicate.reuse.ledger import Ledger
from replicate.reuse.recorder import Recorder, make_record
from replicate.storage.input_lists import (
    CODE,
    InputLists,
    current_roots,
    redactor_for,
    stored_code,
    stored_spec,
)
from replicate.storage.locations import place
from replicate.storage.record import Record
from replicate.storage.store import Store
from replicate.storage.writer import Writer
from trainables.contract import Run
from trainables.errors import InputError
from trainables.reads.observer import Surroundings
from trainables.spec import ModelSpec
from trainables.stopping import StopRule
from trainables.worker.isolation import ToldToStopError
from trainables.worker.messages import Event, Outcome
from trainables.worker.worker import Worker


def _same_stop(record: Record) -> StopRule:
    """Make a rule that ends a run where a search has ended it."""
    curve = json.loads(record.curve or "")
    last = [name for name, values in curve.items() if values[-1] is not None and name != "step"]
    return StopRule(last, 1, {curve["step"][-1]: math.inf})


def _observes(headers: Sequence[Header], model: str) -> bool:
    """Whether no study of this model has turned observing off."""
    return all(
        header.study.observe
        for header in headers
        if model in (one.spec.name for one in header.sources)
    )


class Rerun:
    """A stored run, with the model and the data to compute it again."""

    def __init__(self, store: Store, id_prefix: str, data: str | None, is_current: bool) -> None:
        self._store, self._lists, self._decisions = store, InputLists(store), Decisions(store)
        self._headers = [header for folder in list_folders(store) if (header := folder.header())]
        self.stored = stored = max(reversed(store.find(id_prefix)), key=self._likelihood)
        self._around = Surroundings(
            _observes(self._headers, stored.model), str(store.root.absolute())
        )
        self.values = json.loads(stored.parameters)
        spec = self._find_spec(is_current)
        if unknown := self.values.keys() - spec.model.list_parameters().keys():
            raise InputError(f"{spec.name} no longer has the parameter {min(unknown)}.")

        path = data or store.exported_data(stored.data_hash) or stored.data_path
        if path and not place(path).local_file().exists():
            raise InputError(f"{path} is not there. Say where {stored.data_name} is with --data.")
        source = Source.load(SourceKeys(), spec, path)
        self.source = source = replace(source, ids=IdScheme(stored.model_version))
        if source.data.hash != stored.data_hash and not is_current:
            raise InputError(
                f"{path or 'the built-in data'} is not the data of this run (hash "
                f"{source.data.hash}, not {stored.data_hash}). Name the original with --data."
            )
        self._check = InputCheck(self._lists, source.code_fingerprints, current_roots(spec.code))
        stop = _same_stop(stored) if stored.status == "stopped" else None
        self.run = Run(stored.run_id, self.values, stored.seed, bool(stored.curve), stop=stop)

    def changes(self) -> Changes:
        """List the inputs that differ from those of the stored run."""
        code = self.source.spec.code
        found = self._check.changes(self.stored)
        if not code:
            return found
        paths = {key: os.path.normpath(Path(code.folder, key.partition(":")[2])) for key in found}
        return {key: now for key, now in found.items() if paths[key] not in code.earlier_sources}

    def compute(self, debugs: bool, stores: bool) -> Record:
        """Train the run with this terminal as its input and output."""
        events: list[Event] = []
        with tempfile.TemporaryDirectory() as folder:
            task = make_task(self.source, data_files(self.source, Path(folder)), self._around)
            task = replace(task, cpus=self.stored.cpus, is_attached=True, debugs=debugs)
            task = replace(task, watched=ended_by(self.stored), handover=Path(folder))
            environment = worker_environment(Path(folder))
            if task.spec.code and not self.stored.device.startswith("cpu"):
                cards = local_hardware(RunOptions()).card_ids
                environment["CUDA_VISIBLE_DEVICES"] = ",".join(cards)
                task = replace(task, gpu_fraction=len(cards))
            with closing(Worker(environment)) as worker:
                try:
                    worker.train(task, [self.run], events.append, {})
                except ImportError as error:
                    raise InputError(f"run {self.run.id} cannot be repeated: {error}.") from error
                except ToldToStopError:
                    raise KeyboardInterrupt from None
            outcome = next(event for event in events if isinstance(event, Outcome))
            if stores and outcome.result.status != "failed":
                self._store_events(events)
        return make_record(self.source, self.run, outcome)

    def _store_events(self, events: list[Event]) -> None:
        ledger = Ledger(self._store, [self._check], self._decisions)
        ledger.track([self.run])
        self._store.create()
        with Writer(self._store, RunOptions.wait_for_store) as writer:
            recorder = Recorder([self.source], ledger, writer, self._around, on_cluster=False)
            for event in events:
                recorder.add(event)
            recorder.flush()
            writer.settle()

    def _likelihood(self, record: Record) -> tuple[bool, ...]:
        """Rank a run's records by which the user most likely has in a table."""
        inputs = self._lists.of(record)
        known = inputs.fingerprints if inputs else {}
        code = {key: value for key, value in known.items() if key.startswith(f"{CODE}:")}
        check = InputCheck(self._lists, code or known, inputs.roots if inputs else [])
        is_set_aside = SET_ASIDE in self._decisions.open_changes(record, {})
        return (
            not is_set_aside,
            not check.compare(inputs),
            record.has_ended,
            record.status != "failed",
            any(record.inputs in header.current_inputs for header in self._headers),
        )

    def _find_spec(self, is_current: bool) -> ModelSpec:
        stored, inputs = self.stored, self._lists.of(self.stored)
        spec = stored_spec(stored, inputs)
        if spec.kind == "shipped":
            spec = shipped_spec(spec.name)
            is_same = inputs and set(inputs.fingerprints.values()) == {str(spec.model.version)}
        elif inputs and not is_current:
            return with_code(
                spec, stored_code(self._store, inputs, redactor_for(inputs)), self._around
            )
        else:
            spec = self._todays_spec()
            is_same = stored.model_version in (spec.model.version, version_in_format_1(spec))
        if not (is_same or is_current):
            commit = f" at commit {stored.commit}" if stored.commit and not spec.code else ""
            raise InputError(
                f"run {stored.run_id} is from other code of {spec.name}, which is not stored. "
                f"Restore the code{commit}, or use today's with --current."
            )
        return spec

    def _todays_spec(self) -> ModelSpec:
        """Load the model from where the latest study of it says that it lives."""
        for header in sorted(self._headers, key=lambda header: header.started_at, reverse=True):
            for source in header.sources:
                if (spec := source.spec).name != self.stored.model:
                    continue
                if spec.kind == "notebook":
                    raise InputError(f"{spec.name} is in no file. Pass it to replicate.run again.")
                return find_spec(source.keys, header.study, Path(spec.study_folder), self.values)
        raise InputError(f"no study in {self._store.root} says where {self.stored.model} is.")
