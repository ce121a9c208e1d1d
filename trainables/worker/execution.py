"""Trains a pack of runs, so that one run's exception fails that run alone."""

import math
import platform
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from trainables.contract import Arrays, Context, Model, Result, Run, as_columns
from trainables.own.function import FunctionModel
from trainables.stopping import Referee, Stopped
from trainables.worker import gpu
from trainables.worker.messages import Advance, Checkpoint, Event, Notice, Outcome, Started, Step

SECONDS_KEY = "service/seconds"
OUT_OF_MEMORY = (
    "One run does not fit this GPU fraction. Raise --gpus-per-trial, or set it to 0 for CPUs."
)
OTHER_FAILURE = "If the GPU is at fault, --gpus-per-trial 0 uses the CPUs."


@dataclass
class Execution(Context):
    """The context in which a model trains, within this process."""

    model: Model[Any, Any]
    data: Any
    emit: Callable[[Event], None] = lambda event: None  # takes all but the outcomes
    stack_device: str | None = None
    checkpoint_seconds: float = math.inf
    checkpoints: Callable[[str], bytes | None] = lambda run_id: None
    watched: Sequence[str] | None = None
    steps_before: Sequence[Mapping[str, float]] = ()
    explain: Callable[[BaseException], str] = lambda error: "".join(
        traceback.format_exception(error)
    )

    def outcomes(self, runs: Sequence[Run[Any]]) -> Iterator[Outcome]:
        """Train runs whose parameters are plain values, by their public names."""
        runs = [replace(run, parameters=self.model.make_parameters(run.parameters)) for run in runs]
        self._earlier_seconds: dict[str, float] = {}
        self._referees: dict[str, Referee] = {}  # none in a stack, which trains to its end
        if self.stack_device == "cpu":
            self.emit(Notice("warning: PyTorch finds no card behind a GPU; using the CPU."))
        stacks = self.stack_device and self.model.footprint(runs[0], self.data)
        return self._stacked(runs) if stacks else self._one_by_one(runs)

    def _one_by_one(self, runs: Sequence[Run[Any]]) -> Iterator[Outcome]:
        results: Iterator[Result] | None = None
        for position, run in enumerate(runs):
            self._start([run])
            self._referees = {run.id: Referee(run.stop)} if run.stop else {}
            try:
                results = results or self.model.train(runs[position:], self.data, self)
                result = next(results)
            except (Exception, SystemExit, Stopped) as error:
                cause = "" if isinstance(error, Stopped) else self.explain(error)
                results, result = None, Result("failed", error=cause)
            # Also where the model caught the exception, and ended in a way of its own.
            if (referee := self._referees.get(run.id)) and referee.stopped_at is not None:
                result = Result("stopped", curve=as_columns(referee.rows()))
            if self.stack_device == "cuda":
                gpu.release_memory()
            yield self._outcome(run, result)

    def _stacked(self, runs: Sequence[Run[Any]]) -> Iterator[Outcome]:
        """Train a stack, halving it on an error until it fits or the run at fault is alone."""
        self._start(runs)
        try:
            results = list(self.model.train(runs, self.data, self))
        except Exception as error:
            is_too_large = gpu.is_out_of_memory(error)
            advice = OUT_OF_MEMORY if is_too_large else OTHER_FAILURE
            results = [Result("failed", error=f"{self.explain(error).rstrip()} ({advice})")]
            if is_too_large and len(runs) > 1:
                self.emit(Notice(f"A stack of {len(runs)} runs ran out of GPU memory: halving it."))
        gpu.release_memory()  # after the handler, whose traceback holds the tensors
        if len(results) < len(runs):
            yield from self._stacked(runs[: len(runs) // 2])
            yield from self._stacked(runs[len(runs) // 2 :])
        else:
            yield from [self._outcome(*pair) for pair in zip(runs, results, strict=True)]

    def earlier_steps(self, run: Run[Any]) -> Sequence[Mapping[str, float]]:
        return self.steps_before

    def load_checkpoint(self, run: Run[Any]) -> Arrays | None:
        if not (content := self.checkpoints(run.id)):
            return None
        from safetensors import SafetensorError
        from safetensors.numpy import load

        try:
            state = load(content)
        except SafetensorError:
            self.emit(Notice(f"The checkpoint of run {run.id} is damaged: starting it anew."))
            return None
        self._earlier_seconds[run.id] = float(state.pop(SECONDS_KEY))
        return state

    def save_checkpoint(self, run: Run[Any], state: Arrays) -> None:
        import numpy as np
        from safetensors.numpy import save

        self.emit(Checkpoint(run.id, save({**state, SECONDS_KEY: np.array(self._seconds(run))})))

    def report_progress(self, run: Run[Any], share_done: float) -> None:
        self.emit(Advance(run.id, share_done))

    def report_step(self, run: Run[Any], row: Mapping[str, float], is_final: bool = True) -> None:
        self.emit(Step(run.id, row))
        if run.id in self._referees:
            self._referees[run.id].observe(row, is_final)

    def _start(self, runs: Sequence[Run[Any]]) -> None:
        self.emit(Started([run.id for run in runs], describe_machine(self.stack_device)[0]))
        self._began, self._sharing = time.perf_counter(), len(runs)

    def _seconds(self, run: Run[Any]) -> float:
        elapsed = (time.perf_counter() - self._began) / self._sharing
        return elapsed + self._earlier_seconds.get(run.id, 0)

    def _outcome(self, run: Run[Any], result: Result) -> Outcome:
        # Of a function's metrics, only the study knows which matter.
        is_judged = result.status == "ok" and not isinstance(self.model, FunctionModel)
        for name, value in result.metrics.items() if is_judged else ():
            if isinstance(value, float) and not math.isfinite(value):
                result = Result(
                    "diverged", curve=result.curve, error=f"the final {name} is {value}"
                )
                break
        if run.wants_weights and result.status == "ok" and not result.weights:
            cause = f"{self.model.name} sets has_weights, and its result has no weights to keep."
            result = Result("failed", error=cause)
        return Outcome(run.id, result, self._seconds(run), *describe_machine(self.stack_device))


def describe_machine(stack_device: str | None) -> tuple[str, str]:
    """Name the device and the host."""
    device = gpu.card_name() if stack_device == "cuda" else f"cpu ({platform.machine()})"
    return f"{device}, on a GPU fraction" if stack_device else device, platform.node()
