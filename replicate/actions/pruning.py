"""Finds the files, checkpoints and weights in a store that no study uses any more."""

from collections import defaultdict
from dataclasses import dataclass

from replicate.reporting.folder import list_folders
from replicate.reporting.publish import find_ledger
from replicate.reuse.decisions import Decisions
from replicate.storage.record import Record
from replicate.storage.store import Store
from trainables.errors import InputError


@dataclass(frozen=True)
class Unused:
    """A record's folder of files, or a run's checkpoint or weights."""

    key: str
    sizes: dict[str, int]  # of its files, by their keys


def find_unused(store: Store, with_unplanned: bool) -> list[Unused]:
    """A run that is up to date stays in use after a narrower study, unless `with_unplanned`."""
    current: set[tuple[str, int, str | None]] = set()
    # Keys without suffix. One that ends in a run id keeps the files of all its records.
    kept: set[str | None] = set()
    replaced: set[str] = set()  # the input lists of runs whose recomputation is unfinished
    for folder in list_folders(store):
        if folder.is_running():
            raise InputError(f"the study {folder.name} is running. Prune when it has ended.")
        header, ledger = find_ledger(folder, store)
        replaced.update(key for one in header.replacing.values() for key in one.inputs)
        if ledger:
            current.update(map(_generation, ledger.records.values()))
            kept.update(record.run_folder for record in ledger.records.values())
            kept.update(f"weights/{run_id}" for run_id in ledger.runs)
            kept.update(f"checkpoints/{run.id}" for run in ledger.to_do())
        if not header.source and (header.keeps_last_tables or not ledger):
            rows = folder.finished_rows()
            kept.update(f"{kind}/{run_id}" for run_id in rows for kind in ("files", "weights"))

    decisions = Decisions(store)
    for record in store.read(lambda _: True):
        is_up_to_date = _generation(record) in current and not decisions.open_changes(record, {})
        if record.inputs in replaced or (is_up_to_date and not with_unplanned):
            kept.update([record.run_folder, f"weights/{record.run_id}"])

    groups: dict[str, dict[str, int]] = defaultdict(dict)
    for kind in ("files", "checkpoints", "weights"):
        for name, size in store.file(kind).sizes().items():
            run_id, *within = name.split("/")
            run = f"{kind}/{run_id.partition('.')[0]}"
            if run not in kept and (key := "/".join([run, *within[:1]])) not in kept:
                groups[key][f"{kind}/{name}"] = size
    return [Unused(key, sizes) for key, sizes in sorted(groups.items())]


def _generation(record: Record) -> tuple[str, int, str | None]:
    return record.model, record.model_version, record.inputs


def delete_unused(store: Store, unused: list[Unused]) -> None:
    """Note first which files go, so that a study that wants them computes their runs again."""
    decision = Decisions(store).prune(
        {
            one.key: [key.removeprefix(f"{one.key}/") for key in one.sizes]
            for one in unused
            if one.key.startswith("files/")
        }
    )
    for key, content in decision.items():
        store.file(key).write(content)
    for one in unused:
        for key in one.sizes:
            store.file(key).delete(prune=True)
