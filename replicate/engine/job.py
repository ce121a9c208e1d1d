"""Decides what a study's missing runs will be computed on."""

from dataclasses import replace

from replicate.engine.hardware import local_hardware
from replicate.engine.messages import Job
from replicate.engine.scheduling import Schedule, estimate_runs, make_schedule
from replicate.options import RunOptions
from replicate.storage.outbox import unsent_folder
from replicate.study_ledger import StudyLedger


def make_job(ledger: StudyLedger, options: RunOptions) -> tuple[Job | None, Schedule | None]:
    """Return the job, if any run is missing, and a preview of its schedule on this machine."""
    plan, to_do, store = ledger.plan, ledger.to_do(), ledger.store
    if not to_do:
        return None, None
    if options.gpus_per_trial is None and not plan.model.prefers_gpu:
        options = replace(options, gpus_per_trial=0)
    hardware = None if options.address else local_hardware(options)
    job = Job(
        plan.model,
        plan.code,
        plan.data_file,
        plan.data.hash,
        plan.study.timeout,
        options,
        hardware,
        str(store.root.absolute()),
        unsent_folder(store),
    )
    if hardware is None:
        return job, None
    return job, make_schedule(to_do, estimate_runs(plan, to_do), hardware, options.gpus_per_trial)
