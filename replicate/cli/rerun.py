"""Computes one stored run again, in this process, and compares the two results."""

import json
from functools import reduce
from pathlib import Path
from typing import Any

from replicate.cli.console import FAILED, OK, out
from replicate.cli.studies import StoreOption
from replicate.options import DEFAULT_STORE
from replicate.planning.own_model import load_own_model
from replicate.planning.registry import find_model
from replicate.planning.resolve import load_data
from replicate.reporting.folder import list_folders
from replicate.storage.locations import place
from replicate.storage.record import Record, make_record, preferred
from replicate.storage.store import Store, encode_records
from trainables.contract import Model, Run
from trainables.errors import InputError
from trainables.worker.execution import Execution


def command(run_id: str, /, *, store: StoreOption = DEFAULT_STORE, data: str | None = None) -> int:
    """Compute a stored run again, without Ray. Exits with 1 if the result differs.

    Parameters
    ----------
    run_id
        The run's id in runs.parquet, or its first characters.
    data
        The run's data set, if it has moved.
    """
    return OK if rerun(Store(store), run_id, data) else FAILED


def rerun(store: Store, id_prefix: str, data_location: str | None) -> bool:
    """Return whether the run repeats its stored result, or succeeds where it had failed."""
    stored = _find(store, id_prefix)
    model = _own_model(store, stored) if ":" in stored.model else find_model(stored.model)
    if model.version != stored.model_version:
        advice = "Restore its code" if ":" in stored.model else f"Check out commit {stored.commit}"
        raise InputError(
            f"run {stored.run_id} is from version {stored.model_version} of {model.name}, and this "
            f"is version {model.version}. {advice} to repeat it."
        )
    path = data_location or stored.data_path
    if path and not place(path).local_file().exists():
        raise InputError(f"{path} is not there. Say where {stored.data_name} is with --data.")
    data, info, _ = load_data(model, path)
    if info.hash != stored.data_hash:
        raise InputError(
            f"{path or 'the built-in data'} is not the data of this run (hash {info.hash}, not "
            f"{stored.data_hash}). Name the original with --data."
        )

    values = json.loads(stored.parameters)
    run = Run(stored.run_id, model.make_parameters(values), stored.seed, bool(stored.curve))
    out.print(f"Run {run.id}: {model.name}, seed {run.seed}, on {info.kind} ({info.name})")
    out.print(" ".join(f"{name}={value}" for name, value in values.items()))
    again = make_record(model, info, run, next(Execution(model, data).outcomes([run])))
    if again.status == "failed":
        out.print(again.error, style="red")
        return False
    before = json.loads(stored.metrics)
    for name, value in json.loads(again.metrics).items():
        out.print(f"  {name}: {value} (stored: {before.get(name, 'none')})")
    if caveat := model.caveat(run.parameters, info):
        out.print(caveat)
    if stored.status == "failed":
        key, content = encode_records([again])
        store.file(key).write(content)
        out.print("It had failed, and is now stored. `replicate report` updates a study's folder.")
        return True

    parts = ("status", "metrics", "curve", "items")
    if differing := [part for part in parts if getattr(again, part) != getattr(stored, part)]:
        out.print(
            f"Differs in {', '.join(differing)} from the stored run, which is kept.\n"
            f"  stored: {stored.device}, {stored.versions}\n"
            f"  now: {again.device}, {again.versions}",
            style="red",
        )
        if again.device != stored.device:
            out.print("Another device rounds differently, and training can amplify that.")
        return False
    out.print("Identical to the stored run.")
    return True


def _own_model(store: Store, stored: Record) -> Model[Any, Any]:
    """From where the latest study of it says that it lives. The store holds no code."""
    definitions = [header for folder in list_folders(store) if (header := folder.header())]
    definitions.sort(key=lambda one: (one.model_version == stored.model_version, one.started_at))
    for definition in reversed(definitions):
        if (own_model := definition.own_model) and own_model.name == stored.model:
            return load_own_model(definition.study, Path(own_model.study_folder))[0]
    raise InputError(f"no study in {store.root} says where {stored.model} is.")


def _find(store: Store, id_prefix: str) -> Record:
    matches = store.read(lambda run_id: run_id.startswith(id_prefix))
    if not matches:
        raise InputError(f"the store {store.root} has no run {id_prefix!r}.")
    if (count := len({record.run_id for record in matches})) > 1:
        raise InputError(f"{count} run ids begin with {id_prefix!r}. Give more of it.")
    return reduce(preferred, matches)
