"""Finds the earlier looks at a claim, which make the present one stricter."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import chain
from numbers import Real
from typing import Any

from replicate.planning.claims import Claim
from replicate.planning.search_space import Search
from replicate.storage.looks import Look
from replicate.verdicts.contests import contests_behind
from replicate.verdicts.samples import Samples
from replicate.verdicts.sequential import Schedule, Size


@dataclass(frozen=True)
class ClaimHistory:
    """One claim in one setting: how the store knows it, and the looks before this command's."""

    question: str
    values: str
    conditions: int
    declared: tuple[int, ...]  # this command's looks
    candidates: int
    earlier: Sequence[Look] = ()
    same: Sequence[Look] = ()  # this very look, if a command has taken it before

    def schedule(self, seeds: int) -> Schedule:
        """Give the looks that count against the one at these seeds, and that one."""
        left_open = [look for look in self.earlier if look.is_open]
        first = left_open[0] if left_open else self
        schedule = Schedule(first.declared, first.candidates)
        for size in self._sizes(left_open, seeds):
            schedule = schedule.with_look(*size)
        return schedule

    def number(self, seeds: int) -> int:
        """Say which look the one at these seeds is, from 1."""
        return self._sizes(self.earlier, seeds).index(Size(seeds, self.candidates)) + 1

    def with_present(self, claim: Claim, seeds: int, is_open: bool) -> list[Look]:
        """List the looks that it takes to judge the claim in the same way elsewhere."""
        present = Look(
            question=self.question,
            values=self.values,
            conditions=self.conditions,
            declared=self.declared,
            taken=self._up_to(seeds),
            candidates=self.candidates,
            is_open=is_open,
            taken_at=datetime.now(UTC),
            claim=claim.claim,
        )
        return [*self.earlier, *self.same, present]

    def _sizes(self, earlier: Sequence[Look], seeds: int) -> list[Size]:
        sizes = [Size(count, look.candidates) for look in earlier for count in look.taken]
        sizes += [Size(count, self.candidates) for count in self._up_to(seeds)]
        return list(dict.fromkeys(sizes))

    def _up_to(self, seeds: int) -> tuple[int, ...]:
        return self.declared[: self.declared.index(seeds) + 1]


class History:
    """All known looks, in the order in which they were taken."""

    def __init__(self, looks: Sequence[Look]) -> None:
        self._looks = [(look, frozenset(look.values.split())) for look in looks]
        # Their positions, by each value that they saw, and by the first of those alone.
        self._by_value, self._by_first = defaultdict(list), defaultdict(list)
        for position, (_, hashes) in enumerate(self._looks):
            self._by_first[min(hashes, default="")].append(position)
            for one in hashes:
                self._by_value[one].append(position)

    def of(self, claim: Claim, samples: Samples, declared: tuple[int, ...]) -> ClaimHistory:
        """Find the looks at this question that saw these values, on the seeds that both have.

        They may have had other conditions too, or fewer, as when a list in the claim has changed.
        """
        question, study = _question(claim, samples), samples.scores.results.header.study
        if study.search:
            candidates = study.repeats * study.search.candidates
            by_seed = [_hashes_of_search(samples, study.search)]
        else:
            candidates, by_seed = 1, _hashes_by_seed(samples, bool(claim.across))
        candidates *= samples.seeds_per_value  # with more of them, a look counts as a new draw
        hashes = frozenset(chain(*by_seed))
        conditions = round(len(samples.observed) / max(samples.n_seeds, 1))
        found = ClaimHistory(question, " ".join(sorted(hashes)), conditions, declared, candidates)

        positions = {position for one in hashes for position in self._by_first.get(one, ())}
        positions.update(self._by_value.get(min(by_seed[0]), ()) if by_seed else ())
        related = [
            look
            for look, theirs in (self._looks[position] for position in sorted(positions))
            if look.question == question
            and (theirs <= hashes or theirs.issuperset(chain(*by_seed[: look.declared[0]])))
        ]
        # Where the claim has had a look of its own, that of a wider or narrower one does not count.
        own = {
            (look.declared, look.candidates) for look in related if look.conditions == conditions
        }
        related = [
            look
            for look in related
            if look.conditions == conditions or (look.declared, look.candidates) not in own
        ]
        present = (found.values, declared, candidates)
        same = [
            look for look in related if (look.values, look.declared, look.candidates) == present
        ]
        return replace(
            found, earlier=related[: related.index(same[0])] if same else related, same=same
        )


def _question(claim: Claim, samples: Samples) -> str:
    reads = sorted({f"{one.metric} {_spelt(one.step)}" for one in samples.taken.values()})
    choices = bool(claim.best_over), claim.chosen_by and claim.chosen_by.metric
    bounds = claim.margin, claim.value
    ways = [way for way in (claim.across and "across", claim.average) if way]
    return _hash(repr([claim.kind, bounds, reads, choices, claim.over_items is False, *ways]))


def _hashes_by_seed(samples: Samples, is_across: bool) -> list[list[str]]:
    """Hash each value with its seed. Rows that have no seed all count as the first."""
    has_seeds = samples.scores.results.header.has_seeds or is_across
    seen = Counter((seed if has_seeds else "", f"{value:.6g}") for seed, value in samples.observed)
    by_seed: dict[Any, list[str]] = defaultdict(list)
    for (seed, value), count in seen.items():
        by_seed[seed] += [_hash(f"{seed} {value} {copy}") for copy in range(count)]
    return [by_seed[seed] for seed in (by_seed if is_across else sorted(by_seed))]


def _hashes_of_search(samples: Samples, search: Search) -> list[str]:
    """Hash the conditions and their first candidates, which a larger search leaves as they are."""
    results = samples.scores.results
    runs, header = results.runs[results.runs["run_id"].isin(samples.run_ids)], results.header
    unsearched = [name for name in header.parameters if name not in header.study.searched]
    conditions = runs.reindex(columns=sorted(unsearched)).drop_duplicates().itertuples(index=False)
    texts = [" ".join(map(_spelt, condition)) for condition in conditions]
    for contest in contests_behind(runs, results, search):
        first = contest.candidates.query(f"search_repeat == 0 and candidate <= {search.batch}")
        columns = ["candidate", "first_look", "candidate_score", *contest.space]
        texts += [" ".join(map(_spelt, row)) for row in first[columns].itertuples(index=False)]
    return list(map(_hash, texts or [""]))


def _spelt(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, Real) else str(value)


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=5).hexdigest()
