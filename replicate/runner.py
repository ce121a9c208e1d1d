"""Runs a study. It prints nothing, and tells a `Listener` how it goes."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from replicate.advancing import advance
from replicate.collection import Collector
from replicate.executors.base import ExecutorError
from replicate.executors.choice import ExecutorChoice, choose_executor, running
from replicate.executors.tune import check_reachable
from replicate.listener import Listener
from replicate.opening import open_ledger, recall_ledger, superseded
from replicate.options import RunOptions
from replicate.planning.header import Header
from replicate.planning.plan import Plan
from replicate.planning.resolve import InlineStudy, make_plan
from replicate.planning.source import Source
from replicate.reporting.folder import StudyFolder, list_folders
from replicate.reporting.publish import Publisher
from replicate.storage.locations import check_outlives_job
from replicate.storage.record import Record
from replicate.storage.store import Store
from replicate.storage.writer import Writer
from replicate.study_ledger import StudyLedger
from replicate.verdicts.results import Results
from trainables.errors import InputError, plural

SECONDS_TO_SEND_ON_INTERRUPT = 3
SECONDS_WORTH_A_QUESTION = 600

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StudyRun:
    """How a command left a study."""

    ledger: StudyLedger
    publisher: Publisher
    was_dry: bool = False

    def results(self) -> Results:
        return self.publisher.preview() if self.was_dry else self.publisher.target.read()


def run_study(study: str | InlineStudy, options: RunOptions, listener: Listener) -> StudyRun:
    """Compute the runs of a study that the store lacks, and write its folder.

    study file → planned runs → minus stored runs → executor → store → tables → verdicts, report
    """
    plan, store = make_plan(study, options), Store(options.store)
    check_outlives_job(store.root)
    name, command = (
        (Path(study).stem, options.command(study)) if isinstance(study, str) else (study.name, "")
    )
    folder = StudyFolder.within(store, name if options.name is None else options.name)

    last = _last_header(folder, plan, store)
    ledger, new_files = open_ledger(plan, store, options, last)
    new_files |= advance(ledger)
    ledger.slow = folder.slow_runs()
    redone = superseded(ledger, last)
    publisher = Publisher(folder, ledger, command, is_recomputing=bool(redone))
    listener.planned(folder, ledger, options)

    if choice := choose_executor(ledger, options) if ledger.to_do() else None:
        listener.scheduled(choice)
    _confirm_recomputing(redone, options, listener)
    if options.dry_run:
        return StudyRun(ledger, publisher, was_dry=True)

    summary = None if choice or new_files else publisher.unchanged_summary()
    if summary is None:
        if choice and options.address:
            check_reachable(options.address)
        with _writing_to(store, publisher, options) as writer:
            writer.put_all(new_files)
            if choice:
                _catch_up_with_other_commands(publisher, ledger, writer, listener)
                _compute(choice, Collector(ledger, publisher, writer, listener, options), options)
                listener.inputs_changed(ledger.check_again())
            writer.settle()
            summary = writer.retry_during_outage(publisher.write_tables_and_report)
    listener.published(publisher.target, summary)
    return StudyRun(ledger, publisher)


def _confirm_recomputing(redone: Sequence[Record], options: RunOptions, listener: Listener) -> None:
    if (seconds := sum(record.seconds for record in redone)) <= SECONDS_WORTH_A_QUESTION:
        return
    log.warning(
        f"this computes {plural(len(redone), 'stored run')} again, which took "
        f"{timedelta(seconds=round(seconds))} in all."
    )
    if not (options.yes or options.dry_run or listener.confirm("Go on?")):
        raise InputError("nothing was computed or changed. --yes skips this question.")


def _compute(choice: ExecutorChoice, collector: Collector, options: RunOptions) -> None:
    """Compute the missing runs, and those that follow from them. What has finished is stored."""
    ledger, writer = collector.ledger, collector.writer
    if not ledger.to_do():
        return
    try:
        with running(choice, ledger) as executor:
            while collector.has_work():
                collector.compute_round(executor)
                writer.settle()
                writer.put_all(writer.retry_during_outage(lambda: advance(ledger)))
            collector.sum_up()
    except ExecutorError as error:
        log.error(error)
    except InputError:
        writer.settle()
        raise
    except KeyboardInterrupt:
        collector.write_tables()
        grace = options.grace_seconds if writer.has_unsent_checkpoints else 0
        is_sent = writer.settle(SECONDS_TO_SEND_ON_INTERRUPT + grace)
        collector.listener.interrupted(None if is_sent else writer.describe_unsent())
        raise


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


def _own_models(sources: Iterable[Source]) -> set[tuple[str, str]]:
    return {(one.spec.name, one.spec.study_folder) for one in sources if one.spec.kind != "shipped"}


@contextmanager
def _writing_to(store: Store, publisher: Publisher, options: RunOptions) -> Iterator[Writer]:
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
        writer = held.enter_context(Writer(store, options.wait_for_store))
        writer.settle()
        yield writer


def _catch_up_with_other_commands(
    publisher: Publisher, ledger: StudyLedger, writer: Writer, listener: Listener
) -> None:
    """Wait for studies that compute some of the same runs, and take in what they stored."""
    missing = {run.id for run in ledger.to_do()}
    for other in writer.retry_during_outage(lambda: list_folders(ledger.store)):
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
    writer.retry_during_outage(ledger.refresh)
    writer.put_all(writer.retry_during_outage(lambda: advance(ledger)))
    if missing != {run.id for run in ledger.to_do()}:
        listener.recounted()
