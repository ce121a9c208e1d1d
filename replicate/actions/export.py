"""Writes one folder from which a colleague can report a study, and repeat any of its runs."""

import json
import os
import shutil
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path

from replicate.planning.header import Header
from replicate.reporting.folder import StudyFolder
from replicate.storage.input_lists import InputList, InputLists, stored_code
from replicate.storage.locations import place
from replicate.storage.looks import remember_looks
from replicate.storage.places import LocalPlace, Place
from replicate.storage.record import Record
from replicate.storage.store import DATA_PATHS, Store, encode_logs, encode_records, weights_key
from replicate.study_ledger import StudyLedger
from trainables.errors import InputError
from trainables.own.locations import is_within

INSTRUCTIONS = """\
This folder holds the study {name}, with its code and every stored run.

    pip install -r requirements.txt     # under Python {python}
    replicate report {name}             # writes results/{name}/report.html again
    replicate rerun RUN_ID              # repeats a run from results/{name}/runs.parquet

They also need wordlearn-replicate {release}, which is installed from its repository.
"""


def export_study(
    folder: StudyFolder, header: Header, ledger: StudyLedger, target: Path, with_data: bool
) -> None:
    """Build it under another name, so that an interruption leaves no half of one."""
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise InputError(f"{target} is not empty. Name a new folder.")
    target = target.resolve()
    partial = target.with_name(f".{target.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        store = Store(str(partial / "results"))
        records = sorted(ledger.records.values(), key=lambda record: record.finished_at)
        _copy_tree(folder.place, store.root / folder.name)
        lists = _copy_records(ledger.store, store, records)
        remember_looks(store, folder.looks())
        _write_code(ledger, header, lists, partial)
        if with_data:
            _copy_data(header, store, partial)
        _write_instructions(folder.name, header, records, partial)
        partial.replace(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _copy_tree(source: Place, target: Place) -> None:
    for name in source.sizes():
        (target / name).write((source / name).read() or b"")


def _copy_records(source: Store, target: Store, records: list[Record]) -> dict[str, InputList]:
    """Copy the records with all that they refer to, and nothing of other studies."""
    target.create()
    key, content = encode_records(records)
    target.file(key).write(content)
    logs: dict[str, dict[str, str]] = defaultdict(dict)
    for record in records:
        if record.log:
            logs[record.log][record.run_id] = source.read_log(record)
        if record.run_folder:
            _copy_tree(source.file(record.run_folder), target.file(record.run_folder))
    for key, texts in logs.items():
        target.file(key).write(encode_logs(texts))

    known = InputLists(source)
    lists = {one.inputs: found for one in records if one.inputs and (found := known.of(one))}
    content = json.dumps({key: asdict(inputs) for key, inputs in lists.items()}).encode()
    target.file(f"inputs/{target.id}.json").write(content)
    keys = {key for one in lists.values() for key in one.code.values() if key.startswith("code/")}
    keys.update(map(weights_key, source.run_ids_in("weights") & {one.run_id for one in records}))
    for key in keys:
        target.file(key).write(source.file(key).read() or b"")
    for name in ("decisions", "searches"):
        _copy_tree(source.file(name), target.file(name))
    return lists


def _write_code(
    ledger: StudyLedger, header: Header, lists: dict[str, InputList], target: Path
) -> None:
    """Lay out the code as it lay around the study file, for reading and for new studies."""
    used = {(ledger.runs[key].source, one.inputs) for key, one in ledger.records.items()}
    for source, list_id in dict(used).items():
        if (own := header.sources[source].spec).kind != "shipped" and list_id in lists:
            code = stored_code(ledger.store, lists[list_id])
            for name, content in code.files.items():
                path = os.path.relpath(f"{code.folder}/{name}", Path(own.study_folder).resolve())
                if not path.startswith(("..", "_replicate_")):
                    LocalPlace(target / path).write(content)
                    if content.startswith(b"#!"):
                        (target / path).chmod(0o755)


def _copy_data(header: Header, store: Store, target: Path) -> None:
    """Put each data set where the study file looks for it, if that is within the folder."""
    paths = {}
    for facts in header.sources:
        if facts.data.path and facts.data.hash not in paths:
            source = place(facts.data.path).local_file()
            if not source.exists():
                raise InputError(f"the data {source} is gone. Export --without-data.")
            named = Path(os.path.normpath(target / (facts.keys.data or "/")))
            fits = is_within(str(named), str(target)) and named.name == source.name
            copy = named if fits else target / "data" / facts.data.hash / source.name
            if source.is_dir():
                shutil.copytree(source, copy, dirs_exist_ok=True)
            else:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(source, copy)
            paths[facts.data.hash] = os.path.relpath(copy, str(store.root))
    store.file(DATA_PATHS).write(json.dumps(paths).encode())


def _write_instructions(name: str, header: Header, records: list[Record], target: Path) -> None:
    versions: dict[str, str] = {}
    for text in dict.fromkeys(record.versions for record in records):
        versions |= json.loads(text)
    facts = {
        "python": versions.pop("python", ""),
        "release": versions.pop("wordlearn-replicate", ""),
    }
    # A build's local label, such as +cpu, is on no index.
    pins = [f"{key}=={value.partition('+')[0]}\n" for key, value in sorted(versions.items())]
    files = {
        "requirements.txt": "".join(pins),
        "README.txt": INSTRUCTIONS.format(name=name, **facts),
        f"{name}.toml": header.study_file,
    }
    for file, text in files.items():
        if text or file == "requirements.txt":
            (target / file).write_text(text, encoding="utf-8")
