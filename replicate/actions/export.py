"""Writes one folder from which a colleague can report a study, and repeat any of its runs."""

import json
import os
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from replicate.planning.header import Header
from replicate.reporting.folder import StudyFolder
from replicate.storage.input_lists import (
    InputList,
    InputLists,
    make_archive,
    paths_of,
    secret_holders,
    stored_code,
)
from replicate.storage.locations import place
from replicate.storage.looks import remember_looks
from replicate.storage.places import LocalPlace, Place
from replicate.storage.record import Record
from replicate.storage.store import DATA_PATHS, Store, encode_logs, encode_records, weights_key
from replicate.study_ledger import StudyLedger
from trainables.errors import InputError
from trainables.hashing import hash_file, walk_files
from trainables.own.locations import is_within
from trainables.reads.fingerprints import FILE, STAMPED
from trainables.reads.redaction import PLACEHOLDER, Redactor, is_private_file

INSTRUCTIONS = """\
This folder holds the study {name}, with its code and every stored run.

    pip install -r requirements.txt     # under Python {python}
    replicate report {name}             # writes results/{name}/report.html again
    replicate rerun RUN_ID              # repeats a run from results/{name}/runs.parquet

They also need wordlearn-replicate {release}, which is installed from its repository.
"""
GENERATED = "_replicate_"
# Of the project's files that no study lists. More than that is data.
MAX_FILE_BYTES = 10 * 2**20
MAX_FILES = 1000


@dataclass
class Manifest:
    """What an export hands over, and what the colleague will lack."""

    code: set[str] = field(default_factory=set)
    data: list[str] = field(default_factory=list)
    files_of_runs: int = 0
    lacking: dict[str, str] = field(default_factory=dict)  # why, by the path


class Export:
    """One study's export. Secrets never go along, and private files only `with_private`."""

    def __init__(
        self, folder: StudyFolder, header: Header, ledger: StudyLedger, with_private: bool
    ) -> None:
        self._folder, self._header, self._ledger = folder, header, ledger
        self._with_private, self.manifest = with_private, Manifest()
        self._records = sorted(ledger.records.values(), key=lambda record: record.finished_at)
        self.accepted_changes = folder.read().accepted_changes if header.accepted_inputs else []
        known, self._redactor = InputLists(ledger.store), Redactor()
        self._lists: dict[str, tuple[InputList, Path]] = {}  # each with its study's folder
        for record in self._records:
            if record.inputs and (inputs := known.of(record)):
                spec = header.sources[ledger.runs[record.run_id].source].spec
                self._lists[record.inputs] = inputs, Path(spec.study_folder).resolve()
        for inputs, _ in self._lists.values():
            self._redactor.learn_from_disk(secret_holders(inputs) if inputs.code else ())

    def write(self, target: Path, with_data: bool) -> None:
        """Build it under another name, so that an interruption leaves no half of one."""
        if target.exists() and (target.is_file() or any(target.iterdir())):
            raise InputError(f"{target} is not empty. Name a new folder.")
        target = target.resolve()
        self._target = target.with_name(f".{target.name}.partial")
        shutil.rmtree(self._target, ignore_errors=True)
        try:
            self._store = store = Store(str(self._target / "results"))
            store.create()
            _copy_tree(self._folder.place, store.root / self._folder.name)
            remember_looks(store, self._folder.looks())
            lists = {key: asdict(self._copy_code(*pair)) for key, pair in self._lists.items()}
            store.file(f"inputs/{store.id}.json").write(json.dumps(lists).encode())
            self._copy_records()
            if with_data:
                self._copy_data()
            _write_instructions(
                self._folder.name, self._header, self._records, self.accepted_changes, self._target
            )
            self._target.replace(target)
        finally:
            shutil.rmtree(self._target, ignore_errors=True)

    def _copy_records(self) -> None:
        """Copy the records with all that they refer to, and nothing of other studies."""
        source, target, redact = self._ledger.store, self._store, self._redactor.redact_text
        records = [replace(one, error=one.error and redact(one.error)) for one in self._records]
        key, content = encode_records(records)
        target.file(key).write(content)
        logs: dict[str, dict[str, str]] = defaultdict(dict)
        for record in records:
            if record.log:
                logs[record.log][record.run_id] = redact(source.read_log(record))
            if record.run_folder:
                self._copy_files_of_run(record.run_folder)
        for key, texts in logs.items():
            target.file(key).write(encode_logs(texts))
        for run_id in source.run_ids_in("weights") & {one.run_id for one in records}:
            target.file(weights_key(run_id)).write(source.file(weights_key(run_id)).read() or b"")
        for name in ("decisions", "searches"):
            _copy_tree(source.file(name), target.file(name))

    def _copy_files_of_run(self, folder: str) -> None:
        for name in self._ledger.store.file(folder).sizes():
            if self._withholds(name):
                continue
            copy = self._store.file(key := f"{folder}/{name}").local_file()
            self._ledger.store.file(key).read_to(copy)
            if key in self._ledger.decisions.files_with_secrets or self._redactor.is_in_file(copy):
                self.manifest.lacking[f"a run's {name}"] = "it holds a secret"
                copy.unlink()
            else:
                self.manifest.files_of_runs += 1

    def _copy_code(self, inputs: InputList, study_folder: Path) -> InputList:
        """Store the code anew without what is withheld, and lay it out around the study file."""
        if not inputs.code:
            return inputs
        code = stored_code(self._ledger.store, inputs)
        travelling = {f"{code.folder}/{name}": content for name, content in code.files.items()}
        self._redactor.learn_from_disk(stored := {**travelling, **code.earlier_sources})
        self._redactor.learn(stored)  # which format 2 stored as they were
        files = {**self._still_there(inputs, code.folder), **stored}
        self._note_private(files, study_folder, Path(code.folder))
        files = {
            path: self._redactor.redact(content)
            for path, content in files.items()
            if path not in self.manifest.lacking
        }
        for path, content in files.items():
            name = os.path.relpath(path, study_folder)
            if PLACEHOLDER.search(content):
                self.manifest.lacking[f"a secret in {Path(path).name}"] = (
                    "a placeholder stands for it"
                )
            if not Path(path).name.startswith(GENERATED):
                self.manifest.code.add(name)
                if not name.startswith(".."):
                    LocalPlace(self._target / name).write(content)
                    (self._target / name).chmod(0o755 if content.startswith(b"#!") else 0o644)
        for path in set(paths_of(inputs, FILE, STAMPED)) - files.keys():
            self.manifest.lacking.setdefault(path, "runs read it in place")

        parts: dict[str, dict[str, bytes]] = {"beside": {}, "included": {}, "elsewhere": {}}
        for path, content in files.items():
            name = path.removeprefix(f"{code.folder}/")
            if path in travelling:
                parts["included" if name in code.included else "beside"][name] = content
            else:
                parts["elsewhere"][path.lstrip("/")] = content
        keys = {}
        for part, contents in parts.items():
            keys[part], archive = make_archive(contents)
            self._store.file(keys[part]).write(archive)
        return replace(inputs, code=inputs.code | keys)

    def _still_there(self, inputs: InputList, folder: str) -> dict[str, bytes]:
        """Read the project's small files that runs were supplied with, if they are unchanged."""
        found: dict[str, bytes] = {}
        for key, then in inputs.fingerprints.items():
            path = Path(os.path.normpath(f"{folder}/{key.removeprefix(f'{FILE}:')}"))
            is_small = (
                key.startswith(f"{FILE}:.")
                and path.is_file()
                and path.stat().st_size < MAX_FILE_BYTES
            )
            if is_small and len(found) < MAX_FILES and hash_file(str(path)).startswith(then):
                found[str(path)] = path.read_bytes()
        return found

    def _note_private(self, files: Mapping[str, bytes], study_folder: Path, folder: Path) -> None:
        if self._with_private:
            return
        projects = [
            _git(one, "rev-parse", "--show-toplevel") or [str(one)]
            for one in {study_folder, folder}
        ]
        paths = [path for path in files if not Path(path).name.startswith(GENERATED)]
        inside = [path for path in paths if any(is_within(path, top[0]) for top in projects)]
        ignored = set(_git(folder, "check-ignore", "--stdin", given=inside))
        for path in paths:
            if path not in inside:
                self.manifest.lacking[path] = "it lies outside the project"
            elif path in ignored:
                self.manifest.lacking[path] = "git ignores it"
            self._withholds(path)

    def _withholds(self, path: str) -> bool:
        if is_withheld := is_private_file(path) and not self._with_private:
            self.manifest.lacking[path] = "such files hold credentials"
        return is_withheld

    def _copy_data(self) -> None:
        """Put each data set where the study file looks for it, if that is within the folder."""
        paths, target = {}, self._target
        for one in self._header.sources:
            if one.data.path and one.data.hash not in paths:
                source = place(one.data.path).local_file()
                if not source.exists():
                    raise InputError(f"the data {source} is gone. Export --without-data.")
                named = Path(os.path.normpath(target / (one.keys.data or "/")))
                fits = is_within(str(named), str(target)) and named.name == source.name
                copy = named if fits else target / "data" / one.data.hash / source.name
                if source.is_file():
                    LocalPlace(source).read_to(copy)
                for file in walk_files(str(source)):
                    if not self._withholds(file):
                        LocalPlace(Path(file)).read_to(copy / os.path.relpath(file, source))
                paths[one.data.hash] = os.path.relpath(copy, str(self._store.root))
                self.manifest.data.append(os.path.relpath(copy, target))
        self._store.file(DATA_PATHS).write(json.dumps(paths).encode())


def _git(folder: Path, *arguments: str, given: Iterable[str] = ()) -> list[str]:
    """Return git's lines, or none where there is no repository or no git."""
    command = ["git", "-C", str(folder), "-c", "core.quotePath=false", *arguments]
    try:
        done = subprocess.run(
            command, input="\n".join(given), capture_output=True, text=True, check=False
        )
    except OSError:
        return []
    return done.stdout.splitlines()


def _copy_tree(source: Place, target: Place) -> None:
    for name in source.sizes():
        (target / name).write((source / name).read() or b"")


def _write_instructions(
    name: str, header: Header, records: list[Record], remarks: list[str], target: Path
) -> None:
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
        "README.txt": INSTRUCTIONS.format(name=name, **facts)
        + "".join(f"{line}\n" for line in remarks),
        f"{name}.toml": header.study_file,
    }
    for file, text in files.items():
        if text or file == "requirements.txt":
            (target / file).write_text(text, encoding="utf-8")
