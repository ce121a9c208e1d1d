"""Trains runs epoch by epoch, alone or stacked, from the start or from a checkpoint."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch

from trainables.contract import Context, Result, Run
from trainables.curiosity.evaluation import evaluate
from trainables.curiosity.history import TRAINING, History
from trainables.curiosity.parameters import CuriosityParameters
from trainables.curiosity.protocol import draw_batches, draw_choices, draw_ties
from trainables.curiosity.scenes import TEST, VALIDATION, Scenes
from trainables.curiosity.stack import Stack

Runs = Sequence[Run[CuriosityParameters]]
Measures = dict[str, list[float]]  # one value per run


def train(runs: Runs, scenes: Scenes, context: Context, stacked: bool = False) -> Iterator[Result]:
    for together in [runs] if stacked else [[run] for run in runs]:
        members = [(run, _history_so_far(run, context)) for run in together]
        by_epoch = defaultdict(list)  # checkpoints of different ages cannot share their steps
        for run, history in members:
            by_epoch[len(history.epochs)].append((run, history))
        with on_one_core():
            for same_age in by_epoch.values():
                _train_stack(same_age, scenes, context)
        for run, history in members:
            yield history.result(scenes, run.wants_curve)


@contextmanager
def on_one_core() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # more would change the order of sums, and so the result
    torch.set_flush_denormal(True)  # Adam's moments for rare words decay into slow subnormals
    try:
        yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(threads)


def _history_so_far(run: Run[CuriosityParameters], context: Context) -> History:
    state = context.load_checkpoint(run)
    # Version 1 had another layout, and its checkpoints arrive with --accept-changes.
    history = History.from_arrays(state) if state and "updates" in state else History()
    if not run.wants_weights:
        history.best_weights = {}
    elif not history.best_weights:  # the best epochs so far were not kept
        return History()
    return history


def _train_stack(
    members: Sequence[tuple[Run[CuriosityParameters], History]], scenes: Scenes, context: Context
) -> None:
    runs, histories = zip(*members, strict=True)
    stack = Stack(runs, scenes, context.stack_device or "cpu")
    for row, (run, history) in enumerate(members):
        # Loaded a second time, so that the host never holds the whole stack's state.
        if history.epochs and (state := context.load_checkpoint(run)):
            stack.restore(row, state)
        for epoch, earlier in enumerate(history.epochs):
            context.report_step(run, {"step": epoch, **earlier})
    batches = [draw_batches(run.parameters, scenes, run.seed) for run in runs]
    steps = [
        torch.from_numpy(np.stack(step)).to(stack.device) for step in zip(*batches, strict=True)
    ]

    last_epoch, saved_at = runs[0].parameters.epochs, time.monotonic()
    for epoch in range(len(histories[0].epochs), last_epoch + 1):
        choices = np.stack([draw_choices(batches[0], run.seed, epoch) for run in runs])
        ties = np.stack(
            [draw_ties(run.parameters, choices.shape[1], run.seed, epoch) for run in runs]
        )
        measures = _learn(stack, steps, choices, ties) if epoch else {}
        marks = evaluate(stack, scenes, TEST, with_overlap=False)
        measures |= _means(marks) | _validate(stack, scenes)
        # Each run's state is tens of megabytes, so a large stack saves less often.
        is_due = time.monotonic() - saved_at >= context.checkpoint_seconds * max(1, len(runs) / 8)
        for row, (run, history) in enumerate(zip(runs, histories, strict=True)):
            improved = history.add({name: values[row] for name, values in measures.items()})
            if not history.divergence:
                context.report_step(run, {"step": epoch, **history.epochs[-1]})
            history.best_marks |= {score: marks[score][row].numpy() for score in improved}
            if improved and run.wants_weights:
                history.keep_weights(improved, stack.export(row))
            if is_due and 0 < epoch < last_epoch and not history.divergence:
                context.save_checkpoint(run, {**stack.state_of(row), **history.to_arrays()})
                saved_at = time.monotonic()
            context.report_progress(run, epoch / last_epoch)
        if all(history.divergence for history in histories):
            return


def _learn(
    stack: Stack, steps: list[torch.Tensor], choices: np.ndarray, ties: np.ndarray
) -> Measures:
    """One epoch. Its measures cover the selected objects, each as it was just before its update."""
    sizes = [step.shape[1] for step in steps]
    draws = (
        torch.split(torch.from_numpy(one).to(stack.device), sizes, 1) for one in (choices, ties)
    )
    totals = torch.zeros(stack.size, len(TRAINING), dtype=torch.float64, device=stack.device)
    for objects, random_choices, tie_draws in zip(steps, *draws, strict=True):
        totals += stack.step(objects, random_choices, tie_draws)[1]
    return dict(zip(TRAINING, (totals.cpu() / sum(sizes)).T.tolist(), strict=True))


def _means(marks: dict[str, torch.Tensor]) -> Measures:
    return {name: values.double().mean(dim=1).tolist() for name, values in marks.items()}


def _validate(stack: Stack, scenes: Scenes) -> Measures:
    return {
        name if name.startswith("overlap") else f"validation_{name}": values
        for name, values in _means(evaluate(stack, scenes, VALIDATION, with_overlap=True)).items()
    }
