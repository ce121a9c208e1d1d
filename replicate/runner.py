"""Runs a study. It prints nothing, and tells a `Listener` how it goes.

study file → planned runs → minus stored runs → packs → workers → store → tables → report
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from replicate.collection import Collector
from replicate.engine.client import Engine, check_reachable
from replicate.engine.job import make_job
from replicate.engine.messages import EngineError, Job
from replicate.listener import Listener
from replicate.options import RunOptions
from replicate.planning.header import Header, SourceFacts
from replicate.planning.plan import Plan
from replicate.planning.resolve import InlineStudy, make_plan
from replicate.planning.source import Source
from replicate.reporting.folder import StudyFolder, list_folders
from replicate.reporting.publish import Publisher
from replicate.storage.job_folders import check_outlives_job
from replicate.storage.outbox import Outbox
from replicate.storage.store import Store
from replicate.study_ledger import StudyLedger, open_ledger, recall_ledger
from replicate.verdicts.results import Results
from trainables.errors import InputError

SECONDS_TO_SEND_ON_INTERRUPT = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyRun:
    """How a command left a study."""

    ledger: StudyLedger
    publisher: Publisher
    was_dry: bool = False

    def results(self) -> Results:
        return self.publisher.preview() if self.was_dry else self.publisher.folder.read()


def run_study(study: str | InlineStudy, options: RunOptions, listener: Listener) -> StudyRun:
    """Compute the runs of a study that the store lacks, and write its folder."""
    plan, store = make_plan(study, options), Store(options.store)  # study file → planned runs
    check_outlives_job(store.root)
    name, command = (
        (Path(study).stem, options.command(study)) if isinstance(study, str) else (study.name, "")
    )
    folder = StudyFolder.within(store, name if options.name is None else options.name)

    ledger = open_ledger(plan, store, options, _last_header(folder, plan, store))  # minus stored
    ledger.slow = folder.slow_runs()
    publisher = Publisher(folder, ledger, command)
    listener.planned(folder, ledger, options)
    job, preview = make_job(ledger, options)
    if job:
        listener.scheduled(preview, options.address)
    if options.dry_run:
        return StudyRun(ledger, publisher, was_dry=True)

    summary = None if job or ledger.decisions.unsaved else publisher.unchanged_summary()
    if summary is None:
        if job and options.address:
            check_reachable(options.address)
        with _writing_to(store, publisher, options) as outbox:
            outbox.put_all(ledger.decisions.unsaved, ledger.unsaved)
            if job:  # packs → workers → store
                _catch_up_with_other_commands(publisher, ledger, outbox, listener)
                _compute_missing_runs(job, Collector(ledger, publisher, outbox, listener, options))
                listener.inputs_changed(ledger.check_again())
            outbox.settle()
            summary = outbox.patiently(publisher.write_tables_and_report)
    listener.published(summary)
    return StudyRun(ledger, publisher)


def _last_header(folder: StudyFolder, plan: Plan, store: Store) -> Header | None:
    """Find the study's last command. Under a new name, take that of the same project and model."""
    if (header := folder.header()) or not (ours := _own_models(plan.sources)):
        return header
    same = []
    for other in list_folders(store):
        with suppress(InputError):
            if (header := other.header()) and _own_models(header.sources) & ours:
                same.append(header)
    return max(same, key=lambda header: header.started_at, default=None)


def _own_models(sources: Iterable[Source | SourceFacts]) -> set[tuple[str, str]]:
    return {(model.name, model.study_folder) for one in sources if (model := one.own_model)}


@contextmanager
def _writing_to(store: Store, publisher: Publisher, options: RunOptions) -> Iterator[Outbox]:
    """Hold the study's folder, and deliver what earlier commands could not."""
    with ExitStack() as held:
        try:
            store.create()
            held.enter_context(publisher.folder.exclusive())
            publisher.begin()
        except OSError as error:
            if not error.strerror:  # S3's, which says it all
                raise
            raise InputError(
                f"cannot write to the store {store.root}: {error.strerror}."
            ) from error
        outbox = held.enter_context(Outbox(store, options.wait_for_store))
        outbox.settle()
        yield outbox


def _catch_up_with_other_commands(
    publisher: Publisher, ledger: StudyLedger, outbox: Outbox, listener: Listener
) -> None:
    """Wait for studies that compute some of the same runs, and take in what they stored."""
    missing = {run.id for run in ledger.to_do()}
    for other in outbox.patiently(lambda: list_folders(ledger.store)):
        with suppress(InputError, OSError):
            is_running = other.name != publisher.folder.name and other.is_running()
            header = other.header() if is_running else None
            # Only for one that started earlier, so that two never wait for each other.
            if not header or header.started_at >= publisher.started_at:
                continue
            if missing & recall_ledger(header, ledger.store).runs.keys():
                log.info(f"The study {other.name} is computing some of the same runs.")
                with other.exclusive():
                    pass
    outbox.patiently(ledger.refresh)
    outbox.patiently(ledger.advance)
    if missing != {run.id for run in ledger.to_do()}:
        listener.recounted()


def _compute_missing_runs(job: Job, collector: Collector) -> None:
    """Start the engine, and collect its results. Those so far are stored, whatever ends it."""
    outbox = collector.outbox
    try:
        if collector.ledger.to_do():
            with Engine(job) as engine:
                collector.collect(engine)
    except EngineError as error:
        log.error(error)
    except InputError:
        outbox.settle()
        raise
    except KeyboardInterrupt:
        collector.write_tables()
        is_sent = outbox.settle(SECONDS_TO_SEND_ON_INTERRUPT)
        collector.listener.interrupted(None if is_sent else outbox.describe_unsent())
        raise
