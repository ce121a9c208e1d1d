"""From a job to what each worker gets: a task, and the data."""

import pickle
from pathlib import Path
from typing import Any

from replicate.engine.messages import Job
from trainables.errors import InputError
from trainables.own.function import FunctionModel
from trainables.own.inputs import Inputs, InputWatch, take_notes
from trainables.own.locations import is_within
from trainables.own.tracing import Tracer
from trainables.worker.shared_data import pack_data
from trainables.worker.task import Task


def make_task(job: Job, scratch: Path) -> tuple[Task, Any]:
    """Load the data. `scratch` is a folder for this process's own files."""
    is_function, data_inputs = isinstance(job.model, FunctionModel), None
    if job.code and not is_function:
        (data, info), data_inputs = _load_and_watch(job, scratch)
    else:
        data, info = job.model.load_data(job.data_file)
    if info.hash != job.data_hash:
        raise InputError(f"{job.data_file or 'the data'} changed after the study was planned.")
    task = Task(
        pickle.dumps(job.model),
        job.model.libraries,
        job.code,
        is_function,
        checkpoint_seconds=job.options.checkpoint_seconds,
        timeout=job.timeout,
        store=job.store,
        data_inputs=data_inputs,
        checks_code=bool(job.options.address),
    )
    return task, pack_data(data) if task.is_isolated else data


def _load_and_watch(job: Job, scratch: Path) -> tuple[Any, Inputs]:
    """Note what a user's `load_data` reads beside the data set, whose hash is in each run's id."""
    assert job.code
    tracer = Tracer(str(scratch / "journal"))
    tracer.start()
    try:
        loaded = job.model.load_data(job.data_file)
    finally:
        tracer.stop()
    notes = take_notes(scratch / "journal")
    if job.data_file:
        notes = [note for note in notes if not is_within(note.name, str(job.data_file))]
    return loaded, InputWatch(job.code, str(scratch), job.store, None).interpret(notes)[0]
