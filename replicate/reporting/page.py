"""report.html: one page that needs no other file, no network and no script."""

import base64
import json
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from replicate.progress import Live
from replicate.reporting import live_figures, search_tables, verdict_display, verdict_figures
from replicate.reporting.outputs import Outputs
from replicate.verdicts.judge import Verdict
from replicate.verdicts.results import Results
from trainables.contract import NO_DATA, on_data
from trainables.errors import last_line

OVERVIEW = (verdict_figures.FOREST, verdict_figures.MAP)
OUTCOMES = (search_tables.WINNERS, search_tables.BEST_MODELS)
MAX_PROBLEMS = 50
MAX_VERDICTS = 1000
MAX_VALUES = 12


def render(results: Results, verdicts: Sequence[Verdict], outputs: Outputs, live: Live) -> str:
    runs = pd.concat(
        [table for table in (results.search_runs, results.runs) if len(table)] or [results.runs]
    )
    runs = runs.drop_duplicates("run_id")
    problems = runs[runs["status"].isin(["failed", "diverged"])]
    by_setting: dict[str, list[Verdict]] = {}
    for verdict in verdicts[:MAX_VERDICTS]:
        by_setting.setdefault(verdict.setting, []).append(verdict)
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    return environment.get_template("report.html").render(
        header=results.header,
        models=", ".join(runs["model"].unique()) if "model" in runs else "",
        n_stored=runs["run_id"][runs["status"] != "failed"].nunique(),
        n_missing=results.missing,
        caveats=results.accepted_changes + results.caveats[:1],
        verdicts=verdicts,
        by_setting=by_setting,
        max_verdicts=MAX_VERDICTS,
        display=verdict_display,
        labelled=outputs.labelled,
        on_data=on_data,
        shared_notes=verdict_display.shared_notes(verdicts),
        overview=[picture for picture in outputs.pictures if picture.name in OVERVIEW],
        pictures=[
            picture
            for picture in outputs.pictures
            if picture.name not in (*OVERVIEW, live_figures.NAME)
        ],
        live=live,
        live_pictures=[one for one in outputs.pictures if one.name == live_figures.NAME],
        winners=[table for table in outputs.tables if table.title in OUTCOMES],
        tables=[table for table in outputs.tables if table.title not in OUTCOMES],
        problem_counts=problems["status"].value_counts().to_dict(),
        problems=[_problem(run, results) for run in problems.head(MAX_PROBLEMS).to_dict("records")],
        provenance=_provenance(runs, results),
    )


def _problem(run: dict[Any, Any], results: Results) -> dict[str, str]:
    names = [*results.header.study.grid, *results.header.study.searched, "variant", "seed"]
    error = run["error"] if isinstance(run.get("error"), str) else ""
    return {
        "heading": f"{run['run_id']} {run['status']}: "
        + " ".join(f"{name}={run[name]}" for name in names if pd.notna(run.get(name))),
        "cause": last_line(error),
        "error": error,
    }


def _provenance(runs: pd.DataFrame, results: Results) -> dict[str, str]:
    def distinct(values: Any) -> str:
        found = [str(value) for value in dict.fromkeys(values) if pd.notna(value) and value != ""]
        if len(found) > MAX_VALUES:
            found[MAX_VALUES:] = [f"and {len(found) - MAX_VALUES} more"]
        return ", ".join(found) or "unknown"

    written = {"Report written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"}
    if source := results.header.source:
        digest = results.header.data.hash
        return {"Table": f"{source}, hash {digest}" if digest else source, **written}
    if runs.empty:
        return written
    ended = runs["finished_at"]
    models = runs["model"] + ", version " + runs["model_version"].astype(str)
    named = runs[runs["data_kind"] != NO_DATA]
    data = named["data_kind"] + " (" + named["data_name"] + "), hash " + named["data_hash"]
    libraries = [item for text in runs["versions"].unique() for item in json.loads(text).items()]
    parameters = results.header.parameters.items()
    return {
        "Model": "; ".join(models.unique()),
        "Parameters": "; ".join(f"{name} {distinct(values)}" for name, values in parameters),
        **({"Data": "; ".join(data.unique())} if len(data) else {}),
        **(
            {"Metrics from": distinct(sources)}
            if len(sources := runs.get("metrics_from", pd.Series()).dropna())
            else {}
        ),
        "Libraries": distinct(f"{name} {version}" for name, version in libraries),
        "Commit": distinct(runs["commit"]),
        "Devices": distinct(runs["device"]),
        "Hosts": distinct(runs["host"]),
        "Compute time": str(timedelta(seconds=round(runs["seconds"].sum()))),
        "Runs finished": f"{ended.min():%Y-%m-%d %H:%M} to {ended.max():%Y-%m-%d %H:%M} UTC",
        **written,
    }
