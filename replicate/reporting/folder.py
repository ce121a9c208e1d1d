"""STORE/NAME/: reading a study's folder, replacing its files, and who may do so."""

import json
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq

from replicate.planning.header import Header
from replicate.progress import RunProgress, Slow
from replicate.storage.locations import place
from replicate.storage.looks import (
    Look,
    encode_looks,
    merged,
    read_looks,
    read_looks_file,
    remember_looks,
)
from replicate.storage.places import Place
from replicate.storage.record import record_key
from replicate.storage.store import Store
from replicate.verdicts.results import OPTIONAL_TABLES, TABLES, Results
from trainables.errors import InputError, unknown_name
from trainables.parquet import read_header

HEADER = "study.json"
LOOKS = "looks.json"
SLOW_RUNS = ".slow.json"
UNDERWAY = ".underway.json"
SUMMARY = ".summary.json"  # lets a finished study answer without drawing anything
MANIFEST = ".outputs.json"  # lists the figures and other outputs, to tell them from the user's

Files = Mapping[str, bytes]  # by path within the folder

log = logging.getLogger(__name__)


class StudyFolder:
    """The folder with one study's tables, figures and report."""

    def __init__(self, location: Place) -> None:
        self.place = location
        self.name = PurePosixPath(str(location)).name

    @classmethod
    def within(cls, store: Store, name: str, is_for_table: bool = False) -> "StudyFolder":
        """Return the folder for a study or a judged table. One with anything else is refused."""
        if not re.fullmatch(r"[^._/\\\0][^/\\\0]{0,99}", name):
            raise InputError(
                f"{name!r} cannot name a study's folder: use up to 100 characters, no slash, and "
                "no dot or underscore at the start. Choose another with --name."
            )
        folder = cls(store.root / name)
        header = folder.header()
        if header is None and folder.place.entries():
            raise InputError(f"{folder} holds files of no study. Choose another --name.")
        if header and bool(header.source) != is_for_table:
            maker = "judge" if header.source else "run"
            raise InputError(f"{folder} was made by `replicate {maker}`. Choose another --name.")
        return folder

    def __str__(self) -> str:
        return str(self.place)

    @property
    def unfinished(self) -> "StudyFolder":
        """Where a recomputation's tables and report lie until they are whole."""
        return StudyFolder(self.place / "unfinished")

    def remove(self) -> None:
        """Delete the tables and outputs, and the folder unless the user has files in it."""
        if self.place.entries():
            self.replace_outputs({})
            for name in [MANIFEST, *(f"{table}.parquet" for table in TABLES)]:
                (self.place / name).delete(prune=True)

    def header(self) -> Header | None:
        """Read study.json, or return None if there is none."""
        content = (self.place / HEADER).read()
        try:
            return None if content is None else Header.from_json(content)
        except ValueError as error:
            raise InputError(
                f"{self.place / HEADER} is damaged. Remove its folder; the runs stay stored."
            ) from error

    def write_header(self, header: Header) -> None:
        (self.place / HEADER).write(header.model_dump_json(indent=2).encode())

    def read(
        self, tables: Files | None = None, store: Store | None = None, spares_memory: bool = False
    ) -> Results:
        """Read the folder's tables, or `tables` as if they were the folder's.

        The looks are the folder's, and those of `store`. To spare memory, the text that every step
        of a curve repeats becomes a category.
        """
        import pandas as pd

        frames, header = {}, None
        for name in TABLES:
            file = f"{name}.parquet"
            content = (self.place / file).read() if tables is None else tables.get(file)
            if content is None:
                frames[name] = pd.DataFrame(columns=["run_id", "seed"])
                continue
            try:
                table = pq.ParquetFile(pa.BufferReader(content))
                if spares_memory and name.endswith("curves"):
                    repeated = list({"run_id", "data_kind"} & set(table.schema.names))
                    table = pq.ParquetFile(pa.BufferReader(content), read_dictionary=repeated)
                frames[name] = table.read(use_threads=False).to_pandas(split_blocks=spares_memory)
                pa.default_memory_pool().release_unused()
                if name == "runs":
                    header = Header.from_json(json.dumps(read_header(table)))
            except (OSError, ValueError, pa.ArrowException) as error:
                raise InputError(
                    f"{self}/{file} was rewritten or is damaged. `replicate report` rebuilds it."
                ) from error
        if header is None:
            raise InputError(
                f"{self}/runs.parquet does not exist. Name a study's folder: results/NAME"
            )
        missing = header.planned_runs - len(frames["runs"])
        looks = merged(self.looks(), read_looks(store) if store else [])
        return Results(str(self), header, **frames, missing=missing, looks=looks, label="")

    def looks(self) -> list[Look]:
        return read_looks_file(self.place / LOOKS)

    def add_looks(self, looks: Sequence[Look], store: Store | None) -> None:
        """Keep looks in the folder and in its store. This must come before their verdicts show."""
        before = self.looks()
        looks = merged(before, looks)
        if store:
            remember_looks(store, looks)
        if looks != before:
            (self.place / LOOKS).write(encode_looks(looks))

    def finished_rows(self) -> dict[str, str]:
        """List the finished runs in the folder's tables, each with its record's key."""
        rows = {}
        for name in ("runs.parquet", "search_runs.parquet"):
            with suppress(pa.ArrowException, KeyError):  # what cannot be read cannot be lost
                file = pq.ParquetFile(pa.BufferReader((self.place / name).read() or b""))
                table = file.read(["run_id", "status", "finished_at"], use_threads=False)
                columns = table["run_id"], table["status"], table["finished_at"].cast(pa.int64())
                for run_id, status, time in zip(*(one.to_pylist() for one in columns), strict=True):
                    if status != "failed":
                        rows[run_id] = record_key(run_id, time)
        return rows

    def state(self) -> tuple[bytes | None, list[bytes | None]]:
        """Return the header and the tables of runs, to see later whether they were replaced."""
        tables = [(self.place / name).read() for name in ("runs.parquet", "search_runs.parquet")]
        return (self.place / HEADER).read(), tables

    def copy_results(self, destination: Place) -> None:
        for name in [HEADER, LOOKS, *(f"{table}.parquet" for table in TABLES)]:
            if content := (self.place / name).read():
                (destination / name).write(content)

    def slow_runs(self) -> dict[str, Slow]:
        with suppress(ValueError, TypeError):
            found = json.loads((self.place / SLOW_RUNS).read() or b"{}")
            return {run_id: Slow(*times) for run_id, times in found.items()}
        return {}

    def write_slow_runs(self, slow: Mapping[str, Slow]) -> None:
        (self.place / SLOW_RUNS).write(json.dumps(slow).encode())

    def runs_underway(self) -> dict[str, RunProgress]:
        """Return what the command that is running this study last heard, if there is one."""
        with suppress(ValueError, TypeError):
            found = json.loads((self.place / UNDERWAY).read() or b"{}")
            if found and self.is_running():
                return {run_id: RunProgress(**progress) for run_id, progress in found.items()}
        return {}

    def write_runs_underway(self, underway: Mapping[str, RunProgress]) -> None:
        if underway:
            (self.place / UNDERWAY).write(json.dumps(underway, default=vars).encode())
        else:
            (self.place / UNDERWAY).delete()

    def write_tables(self, tables: Files) -> None:
        (self.place / SUMMARY).delete()
        for name, content in tables.items():
            (self.place / name).write(content)
        for name in {f"{table}.parquet" for table in OPTIONAL_TABLES} - tables.keys():
            (self.place / name).delete()

    def outputs(self) -> list[str]:
        """List the files that the last analysis wrote."""
        with suppress(ValueError):
            names = json.loads((self.place / MANIFEST).read() or b"[]")
            return [name for name in names if not {"", ".."} & set(name.split("/"))]
        return []

    def replace_outputs(self, outputs: Files) -> None:
        """Put these in place of the last analysis's files, and touch no file of the user's."""
        for name in set(self.outputs()) - outputs.keys():
            (self.place / name).delete(prune="/" in name)
        # Listed first, so that a file of an interrupted analysis is not taken for the user's.
        (self.place / MANIFEST).write(json.dumps(list(outputs)).encode())
        for name, content in outputs.items():
            (self.place / name).write(content)

    def exclusive(self) -> AbstractContextManager[None]:
        """Hold the folder against other commands that run its study."""
        message = f"Waiting for the command that is already running {self.name}."
        return (self.place / ".lock").lock(on_wait=lambda: log.info(message))

    def writing(self) -> AbstractContextManager[None]:
        """Hold the folder for a moment, so that a report and a running study take turns."""
        return (self.place / ".writing").lock(on_wait=lambda: None)

    def is_running(self) -> bool:
        return (self.place / ".lock").is_locked()


def list_folders(store: Store) -> list[StudyFolder]:
    names = [name[:-1] for name in store.root.entries() if name[-1] == "/" and name[0] != "_"]
    folders = [StudyFolder(store.root / name) for name in names]
    return list(filter(_holds_study, folders))


def find_folders(location: str, name: str | None) -> tuple[Store, list[StudyFolder]]:
    """Find a store and its study of that name, or all its studies. A path names both."""
    store = Store(location)
    if name and ("/" in name or name == "." or not store.root.entries()):
        path = str(place(name).absolute()).rstrip("/")
        if _holds_study(folder := StudyFolder(place(path))):
            return Store(path.rpartition("/")[0]), [folder]
    folders = list_folders(store)
    if not folders:
        raise InputError(f"the store {store.root} holds no study. Name another with --store.")
    if name is not None and name not in (names := [folder.name for folder in folders]):
        raise unknown_name(f"study in {store.root}", name, names)
    return store, [folder for folder in folders if name in (None, folder.name)]


def _holds_study(folder: StudyFolder) -> bool:
    try:
        return bool({HEADER, "runs.parquet"} & set(folder.place.entries()))
    except PermissionError:
        log.warning(f"skipping {folder}, which cannot be read.")
        return False
