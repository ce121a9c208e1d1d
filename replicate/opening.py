"""Sets a study against the store, under its present run ids or those from before an edit."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

from replicate.advancing import replay
from replicate.options import RunOptions
from replicate.planning.header import Generation, Header
from replicate.planning.plan import Plan
from replicate.planning.source import Source
from replicate.reuse.decisions import Decisions
from replicate.reuse.freshness import Check, InputCheck
from replicate.reuse.ledger import Ledger
from replicate.reuse.rereading import Rereader
from replicate.storage.input_lists import InputLists, current_roots
from replicate.storage.record import Record, condition_of
from replicate.storage.store import Files, Store
from replicate.study_ledger import StudyLedger
from trainables.errors import InputError


def recall_ledger(header: Header, store: Store) -> StudyLedger:
    """Set a study's folder against the store as its last `run` did, and look at no input."""
    plan, check = (
        header.plan(),
        Check(header.current_inputs, header.outdated_inputs, header.accepted_inputs),
    )
    ledger = StudyLedger(plan, store, [check] * len(plan.sources), Decisions(store))
    ledger.replacing = header.replacing
    replay(ledger)
    return ledger


def open_ledger(
    plan: Plan, store: Store, options: RunOptions, last: Header | None
) -> tuple[StudyLedger, Files]:
    """Set a plan against the store, counting only runs whose inputs are unchanged.

    `last` is the header of the same study's last command. The files are the decisions that the
    options have led to, which the store must keep.
    """
    replacing, lists, decisions = _last_generations(plan, last), InputLists(store), Decisions(store)
    checks, earlier_sources = [], []
    for source in plan.sources:
        before = replacing.get(source.keys.lineage)
        current = [*last.current_inputs, *before.inputs] if last and before else []
        fingerprints, roots = source.code_fingerprints, current_roots(source.spec.code)
        checks.append(InputCheck(lists, fingerprints, roots, current, options.accept_changes))
        checks[-1].rereader = Rereader(source, store, lists) if source.spec.command else None
        earlier_sources.append(
            source.with_ids_of(before.ids, before.parameters) if before else source
        )

    def ledger_of(sources: list[Source]) -> StudyLedger:
        replay(ledger := StudyLedger(replace(plan, sources=sources), store, checks, decisions))
        return ledger

    # An edit gives new ids. Under the earlier ones are the runs to name as changed, or to keep.
    ledger, earlier, files = ledger_of(plan.sources), None, Files()
    pairs = list(zip(plan.sources, earlier_sources, strict=True))
    is_edited = any(now.ids != then.ids for now, then in pairs)
    if is_edited and (options.recompute or not ledger.is_complete()):
        earlier = ledger_of(earlier_sources)
    if options.recompute:
        counted = [ledger, earlier] if earlier and earlier.count_stored() else [ledger]
        files = decisions.set_aside(record for one in counted for record in one.all_records())
        ledger = ledger_of(plan.sources)
    elif earlier and (kept := _stored_by_source(earlier) - _stored_by_source(ledger)):
        lineages = {plan.sources[position].keys.lineage for position in kept}
        chosen = [then if now.keys.lineage in lineages else now for now, then in pairs]
        is_all = all(one.ids == then.ids for one, then in zip(chosen, earlier_sources, strict=True))
        ledger, earlier = (earlier, None) if is_all else (ledger_of(chosen), earlier)
    if options.retry_failed and ledger.search and (lost := ledger.search.lost):
        files |= decisions.set_aside(record for run_id in lost for record in ledger.history[run_id])
        ledger = ledger_of(ledger.whole_plan.sources)
    ledger.replacing, ledger.earlier = replacing, earlier
    return ledger, files


def superseded(ledger: StudyLedger, last: Header | None) -> list[Record]:
    """List the finished records whose runs this command is about to compute anew."""
    if not (to_do := ledger.to_do()):
        return []
    found = [record for record, _ in ledger.outdated.values()]
    found += [ledger.records[run.id] for run in to_do if run.id in ledger.records]
    if ledger.earlier:
        found += [record for record, _ in ledger.earlier.outdated.values()]
    if last and _has_other_ids(last.sources, ledger.plan.sources):
        with suppress(InputError):  # its parameters are no longer the model's
            before = recall_ledger(last, ledger.store).records
            found += [record for run_id, record in before.items() if run_id not in ledger.runs]
    is_searching = ledger.is_searching()  # whose later runs are not planned yet
    seeds = {(condition_of(run), run.seed) for run in to_do}
    earlier_names = {one.spec.name for one in last.sources} if last else set()
    gone = earlier_names - {one.spec.name for one in ledger.plan.sources}
    kept = {
        (one.model, one.parameters, one.data_name, one.seed): one
        for one in found
        if one.has_ended
        and (is_searching or one.model in gone or (one.parameters, one.seed) in seeds)
    }
    return list(kept.values())


def _has_other_ids(before: Sequence[Source], now: Sequence[Source]) -> bool:
    """Whether a command's words, or the content of a data set, have changed."""
    return any(
        (old.spec.name, old.data.hash) != (new.spec.name, new.data.hash)
        for old, new in product(before, now)
        if (old.keys.lineage, old.data.path) == (new.keys.lineage, new.data.path)
    )


def _stored_by_source(ledger: Ledger) -> Counter[int]:
    return Counter(run.source for run in ledger.runs.values() if ledger.is_stored(run))


def _last_generations(plan: Plan, last: Header | None) -> dict[str, Generation]:
    """Find the results that the user last had of each model, which --accept-changes would keep."""
    found, generations = {}, last.generations() if last else {}
    for source in plan.sources:
        if last and (before := generations.get(lineage := source.keys.lineage)):
            is_going_on = before.ids.version == source.ids.version
            found[lineage] = last.replacing.get(lineage, before) if is_going_on else before
    return found
