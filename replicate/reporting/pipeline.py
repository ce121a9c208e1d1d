"""From a study's tables to its verdicts, figures and report."""

from replicate.planning.registry import analysis_of, import_analysis
from replicate.reporting import default_figures, page, plotting, search_figures, verdict_display
from replicate.reporting.outputs import Outputs
from replicate.verdicts.judge import judge
from replicate.verdicts.results import Results


def analyse(results: Results) -> Outputs:
    outputs, script = Outputs(), analysis_of(results.header.study.model)
    verdicts = judge(results) if results.header.planned_runs else []
    with plotting.style():
        verdict_display.add_files(verdicts, outputs)
        search_figures.analyse(results, outputs)
        if not results.runs.empty:
            (import_analysis(script) if script else default_figures).analyse(results, outputs)
    outputs.files["report.html"] = page.render(results, verdicts, outputs).encode()
    if verdicts:
        outputs.lines.append(verdict_display.for_terminal(verdicts))
    return outputs
