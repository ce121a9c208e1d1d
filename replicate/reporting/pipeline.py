"""From a study's tables to its verdicts, figures and report."""

from replicate.planning.registry import analysis_of, import_analysis
from replicate.progress import Live
from replicate.reporting import (
    across_axis,
    comparisons,
    default_figures,
    live_figures,
    page,
    plotting,
    recovery,
    sampled_settings,
    search_figures,
    search_tables,
    verdict_display,
    verdict_figures,
)
from replicate.reporting.outputs import Outputs
from replicate.verdicts.contests import contests_of
from replicate.verdicts.judge import judge
from replicate.verdicts.results import Results
from trainables.contract import describe_data


def analyse(results: Results, live: Live | None = None) -> Outputs:
    """Judge the claims, and make every figure, table and page in memory."""
    results = results.for_analysis()
    header, outputs = results.header, Outputs(labels=results.header.study.labels)
    live = live or Live()
    verdicts = judge(results) if header.planned_runs else []
    outputs.looks = [look for verdict in verdicts for look in verdict.looks]
    search = header.study.search
    contests = contests_of(results, search) if search and len(results.candidates) else []
    verdict_display.add_tables(verdicts, outputs)
    with plotting.style():
        live_figures.draw(live.runs, outputs)
        verdict_figures.draw(verdicts, outputs)
        if search and contests:
            search_tables.add_candidates(contests, search, outputs)
            search_tables.add_importances(contests, search, outputs)
            caption = search_tables.describe_score(search)
            caption += f" Data: {data}." if (data := describe_data(header.data.kind)) else ""
            search_figures.draw(contests, search, caption, outputs)
        if sampling := header.study.sample:
            sampled_settings.analyse(results, sampling, verdicts, outputs)
        across_axis.analyse(results, verdicts, outputs)
        recovery.draw(results, verdicts, outputs)
        if not results.runs.empty:
            # A paper's figures compare its conditions under one setting.
            is_papers = not (header.source or (search and search.variants))
            script = analysis_of(header.study.only_model) if is_papers else None
            own = {name for source in header.sources for name in source.spec.own_arguments}
            if (not script or own & {*results.varying}) and not (
                sampling or _has_many_tasks(results)
            ):
                default_figures.analyse(results, outputs)
            if script:
                import_analysis(script).analyse(results, outputs)
            outputs.setting = ""
            comparisons.analyse(results, verdicts, outputs)
    if search and contests:
        search_tables.add_winners(contests, results, outputs)
        search_tables.add_best_models(results, search, outputs)
    outputs.files["report.html"] = page.render(results, verdicts, outputs, live).encode()
    if outputs.missing_glyphs:
        outputs.lines += [plotting.describe_missing(outputs.missing_glyphs), ""]
    if verdicts:
        outputs.lines.append(verdict_display.for_terminal(verdicts))
    return outputs


def _has_many_tasks(results: Results) -> bool:
    """Whether the table of methods has said it all, and the default figures could not be read."""
    counts = [len(results.planned.get(one.axis or "", ())) for one in results.header.study.claims]
    return bool(counts) and min(counts) > default_figures.MAX_SERIES
