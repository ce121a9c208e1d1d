"""From a job to what each worker gets: a task, and the data."""

import pickle
from pathlib import Path
from typing import Any

from replicate.engine.messages import Job, Subject
from trainables.errors import InputError
from trainables.own.code_copy import is_users_class
from trainables.own.function import FunctionModel
from trainables.own.inputs import Inputs, InputWatch, take_notes
from trainables.own.locations import is_within
from trainables.own.tracing import Tracer
from trainables.worker.shared_data import pack_data
from trainables.worker.task import Task


def make_task(job: Job, subject: Subject, scratch: Path) -> tuple[Task, Any]:
    """Load the data. `scratch` is a folder for this process's own files."""
    is_function, data_inputs = isinstance(subject.model, FunctionModel), None
    if is_class := is_users_class(subject.model):
        (data, info), data_inputs = _load_and_watch(subject, job.store, scratch)
    else:
        data, info = subject.model.load_data(subject.data_file)
    if info.hash != subject.data_hash:
        raise InputError(f"{subject.data_file or 'the data'} changed after the study was planned.")
    task = Task(
        pickle.dumps(subject.model),
        subject.model.libraries,
        subject.code,
        bool(subject.code) and not is_class,
        subject.cpus,
        checkpoint_seconds=job.options.checkpoint_seconds,
        timeout=job.timeout,
        store=job.store,
        data_inputs=data_inputs,
        checks_code=bool(job.options.address),
    )
    return task, pack_data(data, is_function) if task.is_isolated else data


def _load_and_watch(subject: Subject, store: str, scratch: Path) -> tuple[Any, Inputs]:
    """Note what a user's `load_data` reads beside the data set, whose hash is in each run's id."""
    assert subject.code
    tracer = Tracer(str(scratch / "journal"))
    tracer.start()
    try:
        loaded = subject.model.load_data(subject.data_file)
    finally:
        tracer.stop()
    notes = take_notes(scratch / "journal")
    if subject.data_file:
        notes = [note for note in notes if not is_within(note.name, str(subject.data_file))]
    return loaded, InputWatch(subject.code, str(scratch), store, None).interpret(notes)[0]
