"""Computes one stored run again, in this process, and compares the two results."""

import json
from pathlib import Path

from replicate.console import out
from replicate.parameters import ParameterRules
from replicate.record import Record, make_record
from replicate.registry import find_model
from replicate.store import Store
from trainables.contract import Run
from trainables.errors import InputError
from trainables.execution import Execution


def rerun(store: Store, id_prefix: str, data_path: Path | None) -> bool:
    """Return whether the run repeats its stored result, or succeeds where it had failed."""
    stored = _find(store, id_prefix)
    model = find_model(stored.model)
    if model.version != stored.model_version:
        raise InputError(
            f"run {stored.run_id} is from version {stored.model_version} of {model.name}, and this "
            f"is version {model.version}. Check out commit {stored.commit} to repeat it."
        )
    path = data_path or (Path(stored.data_path) if stored.data_path else None)
    if path and not path.exists():
        raise InputError(f"{path} is not there. Say where {stored.data_name} is with --data.")
    data, info = model.load_data(path)
    if info.hash != stored.data_hash:
        raise InputError(
            f"{path or 'the built-in data'} is not the data of this run (hash {info.hash}, not "
            f"{stored.data_hash}). Name the original with --data."
        )

    values = json.loads(stored.parameters)
    run = Run(stored.run_id, ParameterRules(model).build(values), stored.seed, bool(stored.curve))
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
        store.add([again])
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


def _find(store: Store, id_prefix: str) -> Record:
    matches = store.read(lambda run_id: run_id.startswith(id_prefix))
    if not matches:
        raise InputError(f"the store {store.root} has no run {id_prefix!r}.")
    if len(matches) > 1:
        raise InputError(f"{len(matches)} run ids begin with {id_prefix!r}. Give more of it.")
    return next(iter(matches.values()))
