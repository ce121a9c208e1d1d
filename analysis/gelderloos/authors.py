"""The authors' own per-run results, in the form that docs/gelderloos2020.md gives."""

from io import BytesIO

import pandas as pd

from analysis.gelderloos import published
from replicate.planning.registry import shipped_spec
from replicate.storage.locations import place
from replicate.verdicts.foreign.convert import Converted
from trainables.errors import InputError

OVERLAP_FILE = "authors-overlap.csv"
OVERLAPS = [
    f"overlap_{name}"
    for name in ("curiosity_plasticity", "curiosity_novelty", "plasticity_novelty", "all")
]


def complete_table(table: Converted) -> None:
    """Give a table with the authors' seeds what the paper's claims need, and say so."""
    runs, curves = table.runs, table.curves
    if set(runs["seed"]) != published.SEEDS or "step" not in curves:
        return
    if scores := [score for score in published.BASELINES if score in curves]:
        best = curves.groupby("run_id")[scores].max()
        for score in scores:
            runs[score] = runs["run_id"].map(best[score])
            runs[f"baseline_{score}"] = published.BASELINES[score]
        table.notes.append(
            "the authors' curves have no validation scores, so a run counts by its best test "
            "epoch, which is .002 to .007 above Table 1; the baselines are the paper's"
        )
    if set(OVERLAPS) <= set(curves) and curves[OVERLAPS].to_numpy().max() > 1:
        for rows in (runs, curves):
            rows[OVERLAPS] /= published.VALIDATION_SCENES
            for name, values in shipped_spec("curiosity").model.derive(dict(rows)).items():
                rows[name] = values
        table.notes.append("counts are shown as shares of the 1,000 validation scenes")


def read_overlap(folder: str) -> pd.DataFrame | None:
    """Return the random condition's mean shares by epoch, if the study's folder has the file."""
    file = place(folder) / OVERLAP_FILE
    if (content := file.read()) is None:
        return None
    try:
        counts = pd.read_csv(BytesIO(content), sep=None, engine="python", encoding="utf-8-sig")
        passive = counts[counts["selection"] == "random"]
        return passive.groupby("epoch")[OVERLAPS].mean() / published.VALIDATION_SCENES
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{file} needs the columns selection, epoch, {', '.join(OVERLAPS)}."
        ) from error
