"""Judges claims on a table of results from anywhere, and writes a folder as a study would."""

import hashlib
import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from replicate.options import DEFAULT_STORE
from replicate.planning.header import Header
from replicate.planning.registry import analysis_of, import_analysis
from replicate.planning.study import find_study, read_claims
from replicate.reporting.folder import StudyFolder
from replicate.reporting.pipeline import analyse
from replicate.storage.locations import place
from replicate.storage.store import Store
from replicate.verdicts.foreign import Layout, convert
from replicate.verdicts.table_file import read_table
from trainables.contract import DataInfo
from trainables.errors import InputError
from trainables.files import read_text
from trainables.parquet import encode_table

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]
Claims = Location | Sequence[Mapping[str, Any]]


def judge_table(
    table: Location | pd.DataFrame,
    claims: Claims,
    seed: str = "seed",
    step: str = "step",
    store: Location = DEFAULT_STORE,
    name: str | None = None,
) -> tuple[StudyFolder, str]:
    """Return the folder that was written, and its tables and verdicts as text."""
    file = find_study(os.fspath(claims)) if isinstance(claims, str | os.PathLike) else None
    study, by = read_claims(file or {"claims": claims})
    name = name if name is not None else file.stem if file else "claims"
    folder = StudyFolder.within(Store(os.fspath(store)), name, is_for_table=True)

    layout = Layout.of(study.claims, by, seed, step)
    if isinstance(table, pd.DataFrame):
        frame, data, command = table, DataInfo("", "a DataFrame", None), ""
    else:
        path = place(table).local_file()
        frame = read_table(path, layout.expected)
        digest = hashlib.sha256(path.read_bytes()).hexdigest()[:16] if path.is_file() else ""
        data = DataInfo(digest, path.name, os.fspath(table))
        command = _command(table, claims, seed=seed, step=step) if file else ""
    if absent := set(by) - {str(column).strip() for column in frame.columns}:
        raise InputError(f"by names {min(absent)}, and the table has no such column.")
    converted = convert(frame, layout, _papers_metrics(study.model))
    if script := analysis_of(study.model):
        getattr(import_analysis(script), "complete_table", lambda _: None)(converted)

    header = Header(
        name=name,
        study=study.model_copy(update={"grid": converted.parameters}),
        data=data,
        source=data.kind,
        by=by,
        command=command,
        study_file=read_text(file) if file else "",
        parameters=converted.parameters,
        planned_runs=len(converted.runs),
        is_complete=True,
        verdict_caveat="; ".join(filter(None, [*converted.notes, study.caveat.rstrip(".")])),
    )
    tables = {
        f"{name}.parquet": bytes(
            encode_table(
                pa.Table.from_pandas(rows, preserve_index=False), header.model_dump(mode="json")
            )
        )
        for name, rows in (("runs", converted.runs), ("curves", converted.curves))
    }
    outputs = analyse(folder.read(tables))
    with folder.writing():
        if (earlier := folder.header()) and earlier.source != header.source:
            log.warning("%s had the verdicts on %s; --name keeps both.", folder, earlier.source)
        folder.write_header(header)
        folder.write_tables(tables)
        folder.replace_outputs(outputs.files)
    return folder, outputs.text


def _papers_metrics(model: str) -> Sequence[str]:
    script = analysis_of(model)
    return getattr(import_analysis(script), "TABLE_METRICS", ()) if script else ()


def _command(table: Location, claims: Claims, **columns: str) -> str:
    words = ["replicate", "judge", os.fspath(table), str(claims)]
    for option, column in columns.items():
        if column != option:
            words += [f"--{option}", column]
    return shlex.join(words)
