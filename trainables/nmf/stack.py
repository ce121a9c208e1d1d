"""The learner as one batch of PyTorch tensors, for a GPU.

It follows kernel.py step for step, with the run as every tensor's first axis. The runs may differ
in theta, lambda and seed.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from trainables.contract import Context, Result, Run
from trainables.nmf.corpus import Corpus
from trainables.nmf.features import Features, hac_features
from trainables.nmf.memory import MIN_COLUMN_SUM, MIN_FLOAT32, MIN_FLOAT64, initial_memory
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import ITEMS_PER_TEST_PASS, draw_lesson, pauses_for_tests, score

Runs = Sequence[Run[NmfParameters]]

STIMULI_BETWEEN_REPORTS = 50


class LearnerStack:
    """Several runs' learners, as one batch of tensors."""

    def __init__(self, runs: Runs, corpus: Corpus, device: str) -> None:
        self._p = parameters = runs[0].parameters
        features = hac_features(corpus, parameters.lags)
        self._rows, self._counts = (torch.from_numpy(a).to(device) for a in _pad(features))
        self._runs = torch.arange(len(runs), device=device)

        shape = (len(features.used) + 1, parameters.rank)  # the last row is the padding's
        self.audio = torch.empty(len(runs), *shape, device=device)
        self.learned_at = torch.zeros(len(runs), shape[0], dtype=torch.int64, device=device)
        self.audio_sums = torch.empty(len(runs), shape[1], dtype=torch.float64, device=device)
        self.keywords = self.audio_sums.new_empty(len(runs), len(corpus.keywords), shape[1])
        self.clock = 0
        for seed in {run.seed for run in runs}:
            of_seed = [row for row, run in enumerate(runs) if run.seed == seed]
            audio = np.ones(shape, np.float32)
            memory = initial_memory(parameters, features, len(corpus.keywords), seed, audio)
            for name in ("audio", "audio_sums", "keywords"):
                getattr(self, name)[of_seed] = torch.from_numpy(getattr(memory, name)).to(device)

    def activations(self, utterances: Tensor) -> Tensor:
        """Runs × utterances × keywords, for each run's own utterances."""
        passes = torch.split(utterances, ITEMS_PER_TEST_PASS, dim=1)
        return torch.cat(
            [
                self._decode(
                    self.audio[self._runs[:, None, None], self._rows[items]], self._counts[items]
                )
                for items in passes
            ],
            dim=1,
        )

    def present(self, utterances: Tensor, labels: Tensor, thetas: Tensor | None) -> Tensor:
        """Learn from one stimulus a run, and return the keywords that were learned."""
        at, counts = (self._runs[:, None], self._rows[utterances]), self._counts[utterances]
        block = self.audio[at]
        if thetas is not None:
            y = self._decode(block[:, None], counts[:, None])[:, 0]
            best, answers = y.max(dim=1)
            confidence = 1 - (best - y[self._runs, labels]) / y.sum(dim=1)  # equation 2
            labels = torch.where((thetas > 0) & (confidence <= thetas), answers, labels)
        self._learn(at, block, counts, labels)
        return labels

    def _column_sums(self) -> Tensor:
        return self.audio_sums + self.keywords.sum(dim=1)

    def _decode(self, blocks: Tensor, counts: Tensor) -> Tensor:
        u = (1 / self._column_sums())[:, None].expand(-1, blocks.shape[1], -1)
        for _ in range(self._p.decode_steps):
            u = _rescale(_share_out_counts(blocks, counts, u), self.audio_sums[:, None])
        return u @ self.keywords.mT

    def _learn(
        self, at: tuple[Tensor, Tensor], block: Tensor, counts: Tensor, labels: Tensor
    ) -> None:
        p, sums = self._p, self._column_sums()
        keyword_row, u = self.keywords[self._runs, labels], 1 / sums
        for _ in range(p.nh):
            h = _share_out_counts(block, counts, u) + _share_out_keyword(keyword_row, u, p.beta)
            u = _rescale(h, sums)

        self.clock += 1
        decay = p.gamma ** (self.clock - self.learned_at[at]).double()
        retained = block * decay.float()[..., None]
        retained_row, retained_sums = p.gamma * keyword_row, p.gamma * self.audio_sums
        self.keywords = (p.gamma * self.keywords).clamp_min(MIN_FLOAT64)
        for _ in range(p.nw):
            u32 = _narrow(u)[:, None]
            added = block * (u32 * (counts[..., None] / (block @ u32.mT)))
            to_audio, to_keyword = added.sum(dim=1), _share_out_keyword(keyword_row, u, p.beta)
            block, keyword_row = (
                (retained + added).clamp_min_(MIN_FLOAT32),
                retained_row + to_keyword,
            )
            self.keywords[self._runs, labels] = keyword_row
            self.audio_sums = (retained_sums + to_audio).clamp_min(MIN_COLUMN_SUM)
            u = _rescale(to_audio + to_keyword, self._column_sums())
        self.audio[at] = block
        self.audio[:, -1] = 1
        self.learned_at.scatter_(1, at[1], self.clock)


def train(runs: Runs, corpus: Corpus, context: Context) -> Iterator[Result]:
    device = context.stack_device or "cpu"
    stack = LearnerStack(runs, corpus, device)
    lessons = [draw_lesson(run.parameters, corpus, run.seed) for run in runs]
    clean, stimuli, presented, tested = (
        torch.from_numpy(np.stack([getattr(lesson, part) for lesson in lessons], axis=1)).to(device)
        for part in ("clean", "stimuli", "presented", "tested")
    )
    targets, test = torch.from_numpy(corpus.targets).to(device), tested.T
    thetas = torch.tensor(
        [run.parameters.theta for run in runs], dtype=torch.float64, device=device
    )

    for utterances in clean:
        stack.present(utterances, targets[utterances], None)
    learned, tests = [], [stack.activations(test)]
    for begin, end in pairwise(pauses_for_tests(runs[0], lessons[0])):
        for step in range(begin, end):
            learned.append(stack.present(stimuli[step], presented[step], thetas))
            if step % STIMULI_BETWEEN_REPORTS == 0:
                for run in runs:
                    context.report_progress(run, step / len(stimuli))
        tests.append(stack.activations(test))
    all_learned, all_tests = (
        torch.stack(by_step, dim=1).cpu().numpy() for by_step in (learned, tests)
    )
    for run, lesson, own_learned, own_tests in zip(
        runs, lessons, all_learned, all_tests, strict=True
    ):
        yield score(run, corpus, lesson, own_learned, own_tests)


def _pad(features: Features) -> tuple[np.ndarray, np.ndarray]:
    """Each utterance's rows and counts, at one length. The padding has a count of zero."""
    lengths = np.diff(features.counts.starts)
    is_real = np.arange(lengths.max()) < lengths[:, None]
    rows, counts = np.full(is_real.shape, len(features.used)), np.zeros(is_real.shape, np.float32)
    rows[is_real], counts[is_real] = features.counts.rows, features.counts.values
    return rows, counts


def _narrow(u: Tensor) -> Tensor:
    return u.clamp_min(MIN_FLOAT32).float()


def _rescale(h: Tensor, sums: Tensor) -> Tensor:
    return h.clamp_min(MIN_FLOAT64) / sums


def _share_out_counts(block: Tensor, counts: Tensor, u: Tensor) -> Tensor:
    ratio = counts[..., None] / (block @ _narrow(u)[..., None])
    return u * (ratio.mT @ block)[..., 0, :]


def _share_out_keyword(row: Tensor, u: Tensor, beta: float) -> Tensor:
    return beta * (row * u / (row * u).sum(dim=-1, keepdim=True))
