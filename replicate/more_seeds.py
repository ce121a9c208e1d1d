"""Finds the conditions to which a study with `max_seeds` must add seeds."""

from collections.abc import Iterator

import pandas as pd

from replicate.planning.header import Header
from replicate.planning.plan import Plan
from replicate.search.replay import SearchReplay
from replicate.storage.ledger import Ledger
from replicate.storage.looks import read_looks
from replicate.tables import build_tables
from replicate.verdicts.judge import judge
from replicate.verdicts.results import TABLES, Results


def seeds_wanted(
    ledger: Ledger, plan: Plan, search: SearchReplay | None
) -> Iterator[tuple[int, int]]:
    """Yield the position of each open claim's conditions, with the seeds of its next look."""
    built = build_tables(ledger, plan, search)
    tables = {name: built[name].to_pandas() if name in built else pd.DataFrame() for name in TABLES}
    header, looks = Header.of_plan(plan, is_complete=True), read_looks(ledger.store)
    results = Results("", header, **tables, missing=0, looks=looks, label="")
    positions = {id(condition): position for position, condition in enumerate(plan.conditions)}
    position_of_run = {run.id: positions[id(condition)] for run, condition in plan.entries}
    for verdict in judge(results.for_analysis()):
        if verdict.seeds_wanted:
            for run_id in verdict.run_ids:
                yield position_of_run[run_id], verdict.seeds_wanted
