"""Finds the earlier looks at a claim, which make the present one stricter."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from replicate.planning.claims import Claim
from replicate.storage.looks import Look
from replicate.verdicts.samples import Samples
from replicate.verdicts.sequential import Schedule


@dataclass(frozen=True)
class ClaimHistory:
    """One claim in one setting: how the store knows it, and the looks before this command's."""

    question: str
    values: str
    declared: tuple[int, ...]  # this command's looks
    earlier: Sequence[Look] = ()
    same: Sequence[Look] = ()  # this very look, if a command has taken it before

    def schedule(self, seeds: int) -> Schedule:
        """Give the looks that count against the one at these seeds, and that one."""
        left_open = [look for look in self.earlier if look.is_open]
        schedule = Schedule(left_open[0].declared if left_open else self.declared)
        for count in (*(count for look in left_open for count in look.taken), *self._up_to(seeds)):
            schedule = schedule.with_look(count)
        return schedule

    def number(self, seeds: int) -> int:
        """Say which look the one at these seeds is, from 1."""
        counts = [count for look in self.earlier for count in look.taken]
        return list(dict.fromkeys([*counts, *self._up_to(seeds)])).index(seeds) + 1

    def with_present(self, claim: Claim, seeds: int, is_open: bool) -> list[Look]:
        """List the looks that it takes to judge the claim in the same way elsewhere."""
        present = Look(
            question=self.question,
            values=self.values,
            declared=self.declared,
            taken=self._up_to(seeds),
            is_open=is_open,
            taken_at=datetime.now(UTC),
            claim=claim.claim,
        )
        return [*self.earlier, *self.same, present]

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
        """Find the looks that saw a part of these samples' values, or all of them and more."""
        reads = sorted(f"{one.metric} {_spelt(one.step)}" for one in samples.taken.values())
        question = _hash(repr([claim.kind, claim.margin, claim.value, reads]))
        has_seeds = samples.scores.results.header.has_seeds
        seen = Counter(
            f"{seed if has_seeds else ''} {value:.6g}" for seed, value in samples.observed
        )
        hashes = {_hash(f"{text} {copy}") for text, count in seen.items() for copy in range(count)}
        values = " ".join(sorted(hashes))

        earlier: list[Look] = []
        same: list[Look] = []
        related = {position for one in hashes for position in self._by_first.get(one, ())}
        related.update(self._by_value.get(min(hashes, default=""), ()))
        for look, theirs in (self._looks[position] for position in sorted(related)):
            if look.question != question:
                continue
            if (look.values, look.declared) == (values, declared):
                same.append(look)
            elif not same and (theirs <= hashes or hashes <= theirs):
                earlier.append(look)
        return ClaimHistory(question, values, declared, earlier, same)


def _spelt(step: float | str | None) -> str:
    return str(float(step) if isinstance(step, int) else step)


def _hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=5).hexdigest()
