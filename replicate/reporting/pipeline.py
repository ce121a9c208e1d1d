"""From a study's tables to its verdicts, figures and report."""

from replicate.planning.registry import analysis_of, import_analysis
from replicate.reporting import (
    comparisons,
    default_figures,
    page,
    plotting,
    search_figures,
    verdict_display,
    verdict_figures,
)
from replicate.reporting.outputs import Outputs
from replicate.verdicts.judge import judge
from replicate.verdicts.results import Results


def analyse(results: Results) -> Outputs:
    """Judge the claims, and make every figure, table and page in memory."""
    results = results.for_analysis()
    header, outputs = results.header, Outputs()
    verdicts = judge(results) if header.planned_runs else []
    verdict_display.add_tables(verdicts, outputs)
    with plotting.style():
        verdict_figures.draw(verdicts, outputs)
        search_figures.analyse(results, outputs)
        if not results.runs.empty:
            script = None if header.source else analysis_of(header.study.only_model)
            (import_analysis(script) if script else default_figures).analyse(results, outputs)
            outputs.setting = ""
            comparisons.analyse(results, verdicts, outputs)
    outputs.files["report.html"] = page.render(results, verdicts, outputs).encode()
    if outputs.missing_glyphs:
        outputs.lines += [plotting.describe_missing(outputs.missing_glyphs), ""]
    if verdicts:
        outputs.lines.append(verdict_display.for_terminal(verdicts))
    return outputs
