"""Computes one stored run again, without Ray, in the way that a worker would."""

import json
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from replicate.engine.messages import Job, Subject
from replicate.engine.task import make_task
from replicate.options import RunOptions
from replicate.planning.own_model import build_model, load_own_model
from replicate.planning.registry import find_model
from replicate.planning.resolve import load_data
from replicate.planning.source import code_fingerprints
from replicate.reporting.folder import list_folders
from replicate.storage.decisions import SET_ASIDE, Decisions
from replicate.storage.freshness import Changes, InputCheck
from replicate.storage.input_lists import CODE, InputLists, current_roots, stored_code
from replicate.storage.ledger import Ledger
from replicate.storage.locations import place
from replicate.storage.outbox import Outbox, unsent_folder
from replicate.storage.record import Origin, Record
from replicate.storage.recorder import Recorder
from replicate.storage.store import Store
from trainables.contract import Model, Run
from trainables.errors import InputError
from trainables.own.code import Code
from trainables.own.locations import import_path
from trainables.stopping import StopRule
from trainables.worker.compatibility import describe_versions
from trainables.worker.events import Event, Outcome
from trainables.worker.execution import Execution, train_here
from trainables.worker.isolation import CannotImportError, Isolation
from trainables.worker.shared_data import Packed, pack_data


def _same_stop(record: Record) -> StopRule:
    """Make a rule that ends a run where a search has ended it."""
    curve = json.loads(record.curve or "")
    last = [name for name, values in curve.items() if values[-1] is not None and name != "step"]
    return StopRule(last, 1, {curve["step"][-1]: math.inf})


class Rerun:
    """A stored run, with the model and the data to compute it again."""

    def __init__(self, store: Store, id_prefix: str, data: str | None, is_current: bool) -> None:
        self._store, self._lists, self._decisions = store, InputLists(store), Decisions(store)
        self.stored = stored = max(reversed(store.find(id_prefix)), key=self._likelihood)
        self.values = json.loads(stored.parameters)
        self.model, code = self._load_model(is_current)
        if unknown := self.values.keys() - self.model.list_parameters().keys():
            raise InputError(f"{self.model.name} no longer has the parameter {min(unknown)}.")

        path = data or store.exported_data(stored.data_hash) or stored.data_path
        if path and not place(path).local_file().exists():
            raise InputError(f"{path} is not there. Say where {stored.data_name} is with --data.")
        _, self.data, self._data_file = load_data(self.model, path)
        if self.data.hash != stored.data_hash and not is_current:
            raise InputError(
                f"{path or 'the built-in data'} is not the data of this run (hash "
                f"{self.data.hash}, not {stored.data_hash}). Name the original with --data."
            )
        fingerprints = code_fingerprints(self.model, code)
        self._origin = Origin(stored.model, stored.model_version, self.data, code, fingerprints)
        self._check = InputCheck(self._lists, fingerprints, current_roots(code))
        stop = _same_stop(stored) if stored.status == "stopped" else None
        self.run = Run(stored.run_id, self.values, stored.seed, bool(stored.curve), stop=stop)

    def changes(self) -> Changes:
        """List the inputs that differ from those of the stored run."""
        code = self._origin.code
        restored = {f"module:{path}" for path in code.earlier_sources} if code else set()
        found = self._check.changes(self.stored)
        return {key: now for key, now in found.items() if key not in restored}

    def compute(self, debugs: bool) -> tuple[Record, list[Event]]:
        """Train the run with this terminal as its input and output."""
        origin, store, events = self._origin, self._store, list[Event]()
        subject = Subject(
            self.model, origin.code, self._data_file, self.data.hash, cpus=self.stored.cpus
        )
        job = Job(
            [subject],
            timeout=None,
            options=RunOptions(checkpoint_seconds=float("inf")),
            hardware=None,
            store=str(store.root.absolute()),
            unsent=unsent_folder(store),
        )
        with tempfile.TemporaryDirectory() as scratch:
            task, data = make_task(job, subject, Path(scratch))
        if task.is_isolated or debugs:
            task = replace(task, is_attached=True, debugs=debugs, checks_code=False)
            packed = data if isinstance(data, Packed) else pack_data(data)
            isolation = Isolation(task, packed, import_path())
            try:
                isolation.train([self.run], events.append)
            except CannotImportError as error:
                raise InputError(f"run {self.run.id} cannot be repeated: {error}.") from error
            finally:
                isolation.close()
        else:
            versions = describe_versions(*task.libraries)
            events += train_here(Execution(self.model, data), [self.run], versions)
        outcome = next(event for event in events if isinstance(event, Outcome))
        return origin.record(self.run, outcome), events

    def store(self, events: list[Event]) -> None:
        ledger = Ledger(self._store, [self._check], self._decisions)
        ledger.track([self.run])
        self._store.create()
        with Outbox(self._store, RunOptions.wait_for_store) as outbox:
            recorder = Recorder(ledger, self._check, outbox, self._origin, on_cluster=False)
            for event in events:
                recorder.add(event)
            recorder.write()
            outbox.settle()

    def _likelihood(self, record: Record) -> tuple[bool, ...]:
        """Rank a run's records by which the user most likely has in a table."""
        inputs = self._lists.of(record)
        known = inputs.fingerprints if inputs else {}
        code = {key: value for key, value in known.items() if key.startswith(f"{CODE}:")}
        check = InputCheck(
            self._lists, code if ":" in record.model else known, inputs.roots if inputs else []
        )
        is_set_aside = SET_ASIDE in self._decisions.open_changes(record, {})
        return (
            not is_set_aside,
            not check.compare(inputs),
            record.has_ended,
            record.status != "failed",
        )

    def _load_model(self, is_current: bool) -> tuple[Model[Any, Any], Code | None]:
        stored, inputs = self.stored, self._lists.of(self.stored)
        if ":" not in stored.model:
            model, code = find_model(stored.model), None
            is_same = inputs and inputs.fingerprints == code_fingerprints(model, None)
        elif inputs and not is_current:
            model, _, code = build_model(
                stored.model, stored_code(self._store, inputs), self.values
            )
            is_same = True
        else:
            model, code = self._todays_own_model()
            is_same = model.version == stored.model_version
        if not (is_same or is_current):
            commit = f" at commit {stored.commit}" if stored.commit and not code else ""
            raise InputError(
                f"run {stored.run_id} is from other code of {model.name}, which is not stored. "
                f"Restore the code{commit}, or use today's with --current."
            )
        return model, code

    def _todays_own_model(self) -> tuple[Model[Any, Any], Code]:
        """Load the model from where the latest study of it says that it lives."""
        headers = [header for folder in list_folders(self._store) if (header := folder.header())]
        for header in sorted(headers, key=lambda header: header.started_at, reverse=True):
            for choice, facts in header.choices():
                if facts.own_model and facts.own_model.name == self.stored.model:
                    study, folder = choice.within(header.study), Path(facts.own_model.study_folder)
                    model, _, code = load_own_model(study, folder, self.values, hook=choice.hook)
                    return model, code
        raise InputError(f"no study in {self._store.root} says where {self.stored.model} is.")
