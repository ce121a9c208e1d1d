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
from replicate.verdicts.foreign.convert import convert
from replicate.verdicts.foreign.files import list_files, read_files
from replicate.verdicts.foreign.layout import Layout
from trainables.contract import DataInfo
from trainables.errors import InputError
from trainables.files import read_text
from trainables.parquet import encode_table

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]
Claims = Location | Sequence[Mapping[str, Any]]


def judge_table(
    table: Location | Sequence[Location] | pd.DataFrame,
    claims: Claims,
    seed: str | None = None,
    step: str | None = None,
    store: Location = DEFAULT_STORE,
    name: str | None = None,
) -> tuple[StudyFolder, str]:
    """Return the folder that was written, and its tables and verdicts as text."""
    file = find_study(os.fspath(claims)) if isinstance(claims, str | os.PathLike) else None
    study, by, ignored = read_claims(file or {"claims": claims})
    name = name if name is not None else file.stem if file else "claims"
    target = Store(os.fspath(store))
    folder = StudyFolder.within(target, name, is_for_table=True)

    # The options' own names are their defaults, for which a table need not have a column.
    seed, step = (None if seed == "seed" else seed), (None if step == "step" else step)
    layout = Layout.of(study.claims, by, seed=seed, step=step, ignored=ignored)
    if isinstance(table, pd.DataFrame):
        frame, data, command = table, DataInfo("", "a DataFrame", None), ""
    else:
        tables = [table] if isinstance(table, str | os.PathLike) else table
        locations = [os.fspath(one) for one in tables]
        frame, data = _read(locations, layout)
        command = _command([*locations, str(claims)], seed=seed, step=step) if file else ""
    converted = convert(frame, layout, _papers_metrics(study.model))
    if absent := set(by) - converted.parameters.keys():
        raise InputError(f"by names {min(absent)}, and the table has no such column.")
    if script := analysis_of(study.model):
        getattr(import_analysis(script), "complete_table", lambda _: None)(converted)

    header = Header(
        name=name,
        study=study.model_copy(update={"grid": converted.parameters}),
        data=data,
        source=data.kind,
        by=by,
        unit=converted.unit,
        has_seeds=converted.has_seeds,
        command=command,
        study_file=read_text(file) if file else "",
        parameters=converted.parameters,
        planned_runs=len(converted.runs),
        is_complete=True,
        verdict_caveat="; ".join(filter(None, [*converted.notes, study.caveat.rstrip(".")])),
    )
    files = {
        f"{name}.parquet": bytes(
            encode_table(
                pa.Table.from_pandas(rows, preserve_index=False), header.model_dump(mode="json")
            )
        )
        for name, rows in (("runs", converted.runs), ("curves", converted.curves))
    }
    outputs = analyse(folder.read(files, target))
    target.create()
    with folder.writing():
        if (earlier := folder.header()) and earlier.source != header.source:
            log.warning("%s had the verdicts on %s; --name keeps both.", folder, earlier.source)
        folder.write_header(header)
        folder.write_tables(files)
        folder.add_looks(outputs.looks, target)
        folder.replace_outputs(outputs.files)
    return folder, outputs.text


def _read(locations: Sequence[str], layout: Layout) -> tuple[pd.DataFrame, DataInfo]:
    if not locations:
        raise InputError("the list of tables is empty.")
    paths = [place(location).local_file() for location in locations]
    files = list_files(paths)
    frame, digest = read_files(files, layout), hashlib.sha256()
    for file in files:
        digest.update(file.read_bytes() if file.is_file() else b"")
    kind = " and ".join(path.name for path in paths) if len(paths) <= 2 else f"{len(files)} files"
    return frame, DataInfo(
        digest.hexdigest()[:16] if files[0].is_file() else "", kind, locations[0]
    )


def _papers_metrics(model: str) -> Sequence[str]:
    script = analysis_of(model)
    return getattr(import_analysis(script), "TABLE_METRICS", ()) if script else ()


def _command(arguments: Sequence[str], **columns: str | None) -> str:
    words = ["replicate", "judge", *arguments]
    for option, column in columns.items():
        if column:
            words += [f"--{option}", column]
    return shlex.join(words)
