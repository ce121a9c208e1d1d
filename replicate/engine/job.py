"""Decides what a study's missing runs will be computed on."""

from dataclasses import replace

from replicate.engine.hardware import local_hardware
from replicate.engine.messages import Job, Subject
from replicate.engine.scheduling import Schedule, estimate_runs, make_schedule
from replicate.options import RunOptions
from replicate.planning.source import Source
from replicate.storage.outbox import unsent_folder
from replicate.study_ledger import StudyLedger

# Starting Ray and Tune's workers takes about ten seconds of a core, and loses the imports so far.
SECONDS_BEFORE_TUNE = 20.0
SECONDS_WORTH_TUNE = 120.0
SOURCES_KEPT_IN_A_SEARCH = 3


def make_job(ledger: StudyLedger, options: RunOptions) -> tuple[Job | None, Schedule | None]:
    """Return the job, if any run is missing, and a preview of its schedule on this machine."""
    plan, to_do, store = ledger.plan, ledger.to_do(), ledger.store
    if not to_do:
        return None, None
    subjects = [_subject(source, options) for source in plan.sources]
    if not any(subject.gpus is None or subject.gpus for subject in subjects):
        options = replace(options, gpus_per_trial=0)
    hardware = None if options.address else local_hardware(options)
    root = str(store.root.absolute())
    job = Job(
        subjects,
        plan.study.timeout,
        options,
        hardware,
        root,
        unsent_folder(store),
        SOURCES_KEPT_IN_A_SEARCH if ledger.is_searching() else 1,
        SECONDS_BEFORE_TUNE,
        SECONDS_WORTH_TUNE,
    )
    if hardware is None:
        return job, None
    first = subjects[to_do[0].source]
    runs = [run for run in to_do if run.source == to_do[0].source]
    return job, make_schedule(runs, estimate_runs(plan, runs), hardware, first.gpus, first.cpus)


def _subject(source: Source, options: RunOptions) -> Subject:
    is_chosen = options.gpus_per_trial is None and source.model.prefers_gpu
    return Subject(
        source.model,
        source.code,
        source.data_file,
        source.data.hash,
        gpus=None if is_chosen else options.gpus_per_trial or 0,
        cpus=options.cpus_per_trial if source.code else 1,
    )
