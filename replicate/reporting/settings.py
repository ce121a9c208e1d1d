"""Runs an analysis once for each setting of the axes that it does not draw itself."""

from collections.abc import Callable, Sequence
from itertools import islice

from replicate.reporting.outputs import Outputs, file_name
from replicate.verdicts.results import Results

MAX_DRAWN = 12
MAX_TABULATED = 100
MAX_IN_TERMINAL = 4

# Takes the start of its figures' names, or None if it is to draw none.
Analyse = Callable[[Results, Outputs, str | None], None]


def for_each_setting(
    results: Results, axes: Sequence[str], outputs: Outputs, analyse: Analyse
) -> None:
    settings = list(islice(results.split(axes), MAX_TABULATED + 1))
    for position, setting in enumerate(settings[:MAX_TABULATED]):
        shown, outputs.setting = len(outputs.lines), setting.label
        outputs.lines += [f"--- {setting.label}"] if setting.label else []
        if setting.finished.empty:
            outputs.lines += ["No finished runs.", *setting.notes()]
        else:
            prefix = f"{file_name(setting.label)}/" if setting.label else ""
            analyse(setting, outputs, prefix if position < MAX_DRAWN else None)
        if position >= MAX_IN_TERMINAL:
            del outputs.lines[shown:]
    if len(settings) > MAX_IN_TERMINAL:
        outputs.lines.append(
            f"The report has more settings: tables of up to {MAX_TABULATED}, and figures of up to "
            f"{MAX_DRAWN}.\n"
        )
