"""Plans the runs that follow from stored ones: a search's batch, a sample's, or more seeds."""

from collections.abc import Iterator
from dataclasses import replace

from replicate.planning.header import Header
from replicate.storage.looks import read_looks
from replicate.storage.store import Files
from replicate.study_ledger import StudyLedger
from replicate.tables import build_tables
from replicate.verdicts.results import TABLES, Results


def advance(ledger: StudyLedger) -> Files:
    """Plan the next runs, and return the proposals, records and decisions to store."""
    files: Files = {}
    replay(ledger)
    while ledger.search and (proposals := ledger.search.ask_sampler()):
        files |= proposals
        replay(ledger)
    for check in ledger.checks:
        files |= check.rereader.take_files() if check.rereader else {}
    return files | ledger.decisions.accept(ledger.accepted.values())


def replay(ledger: StudyLedger) -> None:
    """Follow the study as far as its stored runs and proposals lead. It asks no sampler."""
    if (search := ledger.search) and not search.is_over:
        search.replay()
        if search.is_over and search.settings.replicate:
            ledger.follow(replace(ledger.plan, conditions=search.winning_conditions()))
    if (screening := ledger.screening) and not ledger.plan.conditions:
        screening.replay()
        if screening.is_over:
            ledger.follow(replace(ledger.plan, conditions=screening.kept_conditions()))
    while (plan := ledger.plan).study.looks[1:] and plan.conditions and not ledger.to_do():
        more_seeds = dict(plan.more_seeds)
        for position, seeds in _seeds_wanted(ledger):
            more_seeds[position] = max(seeds, more_seeds.get(position, 0))
        if more_seeds == plan.more_seeds:
            return
        ledger.follow(replace(plan, more_seeds=more_seeds))


def _seeds_wanted(ledger: StudyLedger) -> Iterator[tuple[int, int]]:
    """Yield the position of each open claim's conditions, with the seeds of its next look."""
    import pandas as pd  # which a study without `max_seeds` may never need

    from replicate.verdicts.judge import judge

    plan = ledger.plan
    built = build_tables(ledger, plan, ledger.search)
    tables = {name: built[name].to_pandas() if name in built else pd.DataFrame() for name in TABLES}
    header, looks = Header.of_plan(plan, is_complete=True), read_looks(ledger.store)
    results = Results("", header, **tables, missing=0, looks=looks, label="")
    positions = {id(condition): position for position, condition in enumerate(plan.conditions)}
    position_of_run = {run.id: positions[id(condition)] for run, condition in plan.entries}
    for verdict in judge(results.for_analysis()):
        if verdict.seeds_wanted:
            for run_id in verdict.run_ids:
                yield position_of_run[run_id], verdict.seeds_wanted
