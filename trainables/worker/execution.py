"""Trains a pack of runs, so that one run's exception fails that run alone."""

import json
import math
import platform
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from trainables.contract import Arrays, Context, Model, Result, Run
from trainables.worker import gpu
from trainables.worker.events import Advance, Checkpoint, Event, Notice, Outcome

SECONDS_KEY = "service/seconds"
OUT_OF_MEMORY = (
    "One run does not fit this GPU fraction. Raise --gpus-per-trial, or set it to 0 for CPUs."
)
OTHER_FAILURE = "If the GPU is at fault, --gpus-per-trial 0 uses the CPUs."


@dataclass
class Execution(Context):
    model: Model[Any, Any]
    data: Any
    emit: Callable[[Event], None] = lambda event: None  # takes all but the outcomes
    stack_device: str | None = None
    checkpoint_seconds: float = math.inf
    checkpoints: Mapping[str, Callable[[], bytes]] = field(default_factory=dict)

    def outcomes(self, runs: Sequence[Run[Any]]) -> Iterator[Outcome]:
        self._earlier_seconds: dict[str, float] = {}
        stacks = self.stack_device and self.model.footprint(runs[0], self.data)
        return self._stacked(runs) if stacks else self._one_by_one(runs)

    def _one_by_one(self, runs: Sequence[Run[Any]]) -> Iterator[Outcome]:
        results: Iterator[Result] | None = None
        for position, run in enumerate(runs):
            self._start_clock(1)
            try:
                results = results or self.model.train(runs[position:], self.data, self)
                result = next(results)
            except Exception:
                results, result = None, Result("failed", error=traceback.format_exc())
            if self.stack_device == "cuda":
                gpu.release_memory()
            yield self._outcome(run, result)

    def _stacked(self, runs: Sequence[Run[Any]]) -> Iterator[Outcome]:
        """A stack that raises is halved, until it fits or the run at fault is alone."""
        self._start_clock(len(runs))
        try:
            results = list(self.model.train(runs, self.data, self))
        except Exception as error:
            is_too_large = gpu.is_out_of_memory(error)
            advice = OUT_OF_MEMORY if is_too_large else OTHER_FAILURE
            results = [Result("failed", error=f"{traceback.format_exc().rstrip()} ({advice})")]
            if is_too_large and len(runs) > 1:
                self.emit(Notice(f"A stack of {len(runs)} runs ran out of GPU memory: halving it."))
        gpu.release_memory()  # after the handler, whose traceback holds the tensors
        if len(results) < len(runs):
            yield from self._stacked(runs[: len(runs) // 2])
            yield from self._stacked(runs[len(runs) // 2 :])
        else:
            yield from [self._outcome(*pair) for pair in zip(runs, results, strict=True)]

    def load_checkpoint(self, run: Run[Any]) -> Arrays | None:
        if run.id not in self.checkpoints:
            return None
        try:
            state = load(self.checkpoints[run.id]())
        except SafetensorError:
            self.emit(Notice(f"The checkpoint of run {run.id} is damaged: starting it anew."))
            return None
        self._earlier_seconds[run.id] = float(state.pop(SECONDS_KEY))
        return state

    def save_checkpoint(self, run: Run[Any], state: Arrays) -> None:
        self.emit(Checkpoint(run.id, save({**state, SECONDS_KEY: np.array(self._seconds(run))})))

    def report_progress(self, run: Run[Any], share_done: float) -> None:
        self.emit(Advance(run.id, share_done))

    def _start_clock(self, n_runs: int) -> None:
        self._began, self._sharing = time.perf_counter(), n_runs

    def _seconds(self, run: Run[Any]) -> float:
        elapsed = (time.perf_counter() - self._began) / self._sharing
        return elapsed + self._earlier_seconds.get(run.id, 0)

    def _outcome(self, run: Run[Any], result: Result) -> Outcome:
        device = gpu.card_name() if self.stack_device == "cuda" else f"cpu ({platform.machine()})"
        if self.stack_device:
            device += ", on a GPU fraction"
        libraries = self.model.libraries + (("torch",) if self.stack_device else ())
        return Outcome(
            run.id, result, self._seconds(run), device, platform.node(), _versions(libraries)
        )


@cache
def _versions(libraries: tuple[str, ...]) -> str:
    installed = {name: version(name) for name in ("wordlearn-replicate", *libraries)}
    return json.dumps({"python": platform.python_version(), **installed})
