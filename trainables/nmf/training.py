"""Trains runs on one core, and computes once what the conditions of one seed have in common.

They share the clean phase. After it they hear the same stimuli, and so their weights stay equal
until their gates first choose different keywords.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from trainables.contract import Context, Result, Run, find_hook
from trainables.nmf.corpus import Corpus
from trainables.nmf.kernel import Doubles, Indices, count_same_choices
from trainables.nmf.learner import Learner
from trainables.nmf.parameters import NmfParameters
from trainables.nmf.protocol import Lesson, accuracies, draw_lesson, pauses_for_tests, score


@dataclass(frozen=True)
class _Course:
    """What a run met after the clean phase."""

    learned: Indices  # the keyword for each stimulus
    heard: Doubles  # the activations by which its gate decided, or NaN
    tests: dict[int, Doubles]  # activations, by the number of stimuli before the test


class _Seed:
    """One learner, which serves a seed's conditions in turn."""

    def __init__(self, run: Run[NmfParameters], corpus: Corpus, is_shared: bool) -> None:
        lesson = draw_lesson(run.parameters, corpus, run.seed)
        self._corpus, self._learner = corpus, Learner(run.parameters, corpus, run.seed)
        self._learner.present(lesson.clean, corpus.targets[lesson.clean], theta=0)
        arrays = map(np.asarray, self._learner.memory if is_shared else ())
        self._after_clean = [(array, array.copy()) for array in arrays]
        self._has_gone_on = False
        n_stimuli = len(lesson.stimuli)
        heard = np.full((n_stimuli, len(corpus.keywords)), np.nan)
        first_test = self._learner.activations(lesson.tested)
        self._courses = [_Course(np.full(n_stimuli, -1), heard, {0: first_test})]

    def train(self, run: Run[NmfParameters], context: Context) -> Result:
        lesson = draw_lesson(run.parameters, self._corpus, run.seed)
        pauses = pauses_for_tests(run, lesson)
        course, n_known = self._longest_common_start(run.parameters, lesson)
        gate, state = find_hook(run.parameters.gate, run.parameters.own), dict[str, Any]()
        reached = 0
        for pause in pauses:
            if pause not in course.tests:
                if not reached:
                    self._rewind()
                known = slice(reached, min(n_known, pause))
                new = slice(max(reached, known.stop), pause)
                self._learner.present(lesson.stimuli[known], course.learned[known], theta=0)
                if gate:
                    for position in range(new.start, new.stop):
                        self._ask(gate, state, run.parameters.theta, lesson, course, position)
                else:
                    stimuli, labels = lesson.stimuli[new], lesson.presented[new]
                    course.learned[new] = self._learner.present(
                        stimuli, labels, run.parameters.theta
                    )
                    course.heard[new] = self._learner.heard
                course.tests[pause], reached = self._learner.activations(lesson.tested), pause
            if run.wants_curve:
                scores = accuracies(self._corpus, lesson, course.tests[pause])
                context.report_step(run, {"step": len(lesson.clean) + pause, **scores})
        if reached and not gate:
            self._courses.append(course)
        tests = np.array([course.tests[pause] for pause in pauses])
        return score(run, self._corpus, lesson, course.learned, tests)

    def _longest_common_start(
        self, parameters: NmfParameters, lesson: Lesson
    ) -> tuple[_Course, int]:
        """Copy the earlier course that this run follows furthest, and say for how many stimuli."""
        labels, theta = lesson.presented, float(parameters.theta)
        lengths = [
            count_same_choices(one.heard, one.learned, labels, theta) for one in self._courses
        ]
        n_known = max(lengths)
        equals = [
            one for one, length in zip(self._courses, lengths, strict=True) if length == n_known
        ]
        tests = {
            pause: test for one in equals for pause, test in one.tests.items() if pause <= n_known
        }
        return _Course(equals[-1].learned.copy(), equals[-1].heard.copy(), tests), n_known

    def _rewind(self) -> None:
        for array, saved in self._after_clean if self._has_gone_on else ():
            np.copyto(array, saved)
        self._has_gone_on = True

    def _ask(
        self,
        gate: Any,
        state: dict[str, Any],
        theta: float,
        lesson: Lesson,
        course: _Course,
        position: int,
    ) -> None:
        """Learn one stimulus as the keyword that a user's gate picks."""
        one = slice(position, position + 1)
        (activations,) = self._learner.activations(lesson.stimuli[one])
        label = int(lesson.presented[position])
        keyword = gate(activations / activations.sum(), label, theta=theta, state=state)
        if not isinstance(keyword, int | np.integer) or isinstance(keyword, bool):
            raise TypeError(f"a gate returns the index of a keyword; got {keyword!r}")
        course.learned[position] = keyword
        self._learner.present(lesson.stimuli[one], course.learned[one], theta=0)


def train(runs: Sequence[Run[NmfParameters]], corpus: Corpus, context: Context) -> Iterator[Result]:
    for _, group in groupby(
        runs, lambda run: (replace(run.parameters, theta=0, lambda_=0), run.seed)
    ):
        conditions = list(group)
        seed = _Seed(conditions[0], corpus, is_shared=len(conditions) > 1)
        for run in conditions:
            yield seed.train(run, context)
        del seed  # before the next is built, so that there is never room for two
