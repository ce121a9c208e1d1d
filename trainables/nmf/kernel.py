"""The learner's arithmetic, on the rows that a stimulus touches and no others.

docs/nmf.md has the equations, and tests/nmf_oracle.py their dense transcription. Three
identities make them sparse:

- W is never formed. With u = h / colsum(kappa), W h = kappa u.
- Rows with a zero count add nothing to an update of h or of kappa.
- An update of h ignores the scale of a row. So a row forgets only when it is next learned, by
  gamma to the power of its age, and an old row cannot underflow.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.compiling import compiled, inlined
from trainables.nmf.features import Counts
from trainables.nmf.memory import MIN_COLUMN_SUM, MIN_FLOAT32, MIN_FLOAT64, Memory
from trainables.simd import (
    HAS_WIDE_REGISTERS,
    LANES,
    Floats,
    at_least,
    divide,
    fma,
    load,
    multiply,
    prefetch,
    splat,
    store,
    total,
    transpose,
)

# Rows in a tile. At rank 70 it takes 18 kB, so two of them fit the L1 cache.
TILE = 4 * LANES

Doubles = NDArray[np.float64]
Indices = NDArray[np.intp]


class Scratch(NamedTuple):
    """Working memory for one stimulus."""

    tiles: Floats  # tiles × padded rank × TILE: the stimulus's rows of kappa, transposed
    counts: Floats  # the stimulus's counts, padded with zeros to whole tiles
    rows: Indices  # its rows of `Memory.audio`
    offsets: Indices  # where those start
    retained: Floats  # gamma · kappa for those rows, padded rank wide; only where nw > 1
    decays: Floats  # what each row keeps since it was last learned
    ratios: Floats  # each count over its fit
    u: Floats
    partial_sums: Floats  # padded rank × LANES


class Rule(NamedTuple):
    """The settings of the learning rule."""

    beta: float
    gamma: float
    nh: int
    nw: int
    decode_steps: int
    decay: Doubles  # gamma to the power of each age


@compiled
def _gather(memory: Memory, counts: Counts, utterance: int, scratch: Scratch) -> int:
    """Copy an utterance's rows into tiles, and return how many rows it has."""
    width = memory.audio.shape[1]
    start = counts.starts[utterance]
    n_rows = counts.starts[utterance + 1] - start
    n_padded = -(-n_rows // TILE) * TILE
    for row in range(n_padded):
        # Padding repeats a real row with a count of zero.
        scratch.rows[row] = counts.rows[start + min(row, n_rows - 1)]
        scratch.offsets[row] = scratch.rows[row] * width
        scratch.counts[row] = counts.values[start + row] if row < n_rows else 0.0
    for row in range(0, n_padded, LANES):
        at = row // TILE * TILE * width + row % TILE
        offsets = scratch.offsets[row:]
        for column in range(0, width, LANES):
            # Rows lie scattered over tens of megabytes, so the next ones are sent for early.
            for ahead in range(row + LANES, min(row + 2 * LANES, n_padded)):
                prefetch(memory.audio, scratch.offsets[ahead] + column)
            transpose(memory.audio, offsets, column, scratch.tiles, at + column * TILE, TILE)
    return int(n_rows)


@inlined
def _add_to_fits(tiles: Floats, at: int, weight: float, fits: Any) -> Any:
    """Add one column of a tile, times its weight, to the fits of the tile's rows."""
    a, b, c, d = fits
    return (
        fma(load(tiles, at), splat(weight), a),
        fma(load(tiles, at + LANES), splat(weight), b),
        fma(load(tiles, at + 2 * LANES), splat(weight), c),
        fma(load(tiles, at + 3 * LANES), splat(weight), d),
    )


@compiled
def _share_out_counts(scratch: Scratch, n_rows: int, u: Doubles, h: Doubles) -> None:
    """h = u * (kappa' (v / (kappa u))), over the gathered audio rows."""
    tiles, sums, u32 = scratch.tiles, scratch.partial_sums, scratch.u
    rank, width = len(u), tiles.shape[1]
    zero = splat(0.0)
    fits = zero, zero, zero, zero
    for r in range(rank):
        u32[r] = np.maximum(u[r], MIN_FLOAT32)
        store(sums, r * LANES, zero)
        fits = _add_to_fits(tiles, r * TILE, u32[r], fits)
    for first in range(0, n_rows, TILE):
        a = divide(load(scratch.counts, first), fits[0])
        b = divide(load(scratch.counts, first + LANES), fits[1])
        c = divide(load(scratch.counts, first + 2 * LANES), fits[2])
        d = divide(load(scratch.counts, first + 3 * LANES), fits[3])
        fits, has_next = (zero, zero, zero, zero), first + TILE < n_rows
        for r in range(rank):
            at = first * width + r * TILE
            # The next tile's fits wait for the L2 cache, and this tile's sums fill that time.
            if has_next and HAS_WIDE_REGISTERS:
                fits = _add_to_fits(tiles, at + TILE * width, u32[r], fits)
            running = fma(load(tiles, at), a, load(sums, r * LANES))
            running = fma(load(tiles, at + LANES), b, running)
            running = fma(load(tiles, at + 2 * LANES), c, running)
            running = fma(load(tiles, at + 3 * LANES), d, running)
            store(sums, r * LANES, running)
        if has_next and not HAS_WIDE_REGISTERS:  # which could not hold both loops' vectors
            for r in range(rank):
                fits = _add_to_fits(tiles, (first + TILE) * width + r * TILE, u32[r], fits)
    for r in range(rank):
        h[r] = u[r] * total(load(sums, r * LANES))


@compiled
def _share_out_keyword(row: Doubles, u: Doubles, beta: float, shares: Doubles) -> None:
    """Add the keyword row's part of C, beta * row * u / (row . u), to `shares`."""
    fit = 0.0
    for r in range(len(u)):
        fit += row[r] * u[r]
    for r in range(len(u)):
        shares[r] += beta * (row[r] * u[r] / fit)


@compiled
def _rescale(h: Doubles, sums: Doubles, u: Doubles) -> None:
    for r in range(len(u)):
        u[r] = np.maximum(h[r], MIN_FLOAT64) / sums[r]


@compiled
def _column_sums(memory: Memory) -> Doubles:
    sums = memory.audio_sums.copy()
    for row in memory.keywords:
        for r in range(len(sums)):
            sums[r] += row[r]
    return sums


@compiled
def _decode(memory: Memory, rule: Rule, scratch: Scratch, n_rows: int, y: Doubles) -> None:
    """Fill y with the keyword activations for the gathered audio."""
    h, u = np.ones(len(memory.audio_sums)), np.empty(len(memory.audio_sums))
    _rescale(h, _column_sums(memory), u)
    for _ in range(rule.decode_steps):
        _share_out_counts(scratch, n_rows, u, h)
        _rescale(h, memory.audio_sums, u)
    for keyword in range(len(y)):
        y[keyword] = 0.0
        for r in range(len(u)):
            y[keyword] += memory.keywords[keyword, r] * u[r]


@compiled
def _update_audio(
    memory: Memory, rule: Rule, scratch: Scratch, n_rows: int, u: Doubles, first_pass: bool
) -> Floats:
    """Set the stimulus's rows to gamma * kappa + C, and return the column sums of C."""
    audio, width = memory.audio, memory.audio.shape[1]
    for r in range(len(u)):
        scratch.u[r] = np.maximum(u[r], MIN_FLOAT32)
    added = np.zeros(width, np.float32)
    one, floor = splat(1.0), splat(MIN_FLOAT32)
    # In separate loops, so that no row waits for the memory or the division of the one before.
    for row in range(n_rows if first_pass else 0):
        scratch.decays[row] = rule.decay[memory.clock[0] - memory.learned_at[scratch.rows[row]]]
        memory.learned_at[scratch.rows[row]] = memory.clock[0]
    for first in range(0, n_rows, LANES):
        for row in range(first, min(first + LANES, n_rows)):
            at, fit = scratch.offsets[row], splat(0.0)
            ahead = scratch.offsets[min(row + LANES, n_rows - 1)]
            for r in range(0, width, LANES):
                prefetch(audio, ahead + r)
                fit = fma(load(audio, at + r), load(scratch.u, r), fit)
            scratch.ratios[row] = scratch.counts[row] / total(fit)
        for r in range(0, width, LANES):
            weights, column_sums = load(scratch.u, r), load(added, r)
            for row in range(first, min(first + LANES, n_rows)):
                at, kept = scratch.offsets[row] + r, row * width + r
                kappa = load(audio, at)
                if first_pass:
                    retained = multiply(kappa, splat(scratch.decays[row]))
                    if rule.nw > 1:
                        store(scratch.retained, kept, retained)
                else:
                    retained = load(scratch.retained, kept)
                c = multiply(kappa, multiply(weights, splat(scratch.ratios[row])))
                column_sums = fma(c, one, column_sums)
                store(audio, at, at_least(fma(c, one, retained), floor))
            store(added, r, column_sums)
    return added


@compiled
def _learn(memory: Memory, rule: Rule, scratch: Scratch, n_rows: int, keyword: int) -> None:
    rank = len(memory.audio_sums)
    keyword_row = memory.keywords[keyword]
    sums = _column_sums(memory)
    h, u = np.ones(rank), np.empty(rank)
    _rescale(h, sums, u)
    for _ in range(rule.nh):
        _share_out_counts(scratch, n_rows, u, h)
        _share_out_keyword(keyword_row, u, rule.beta, h)
        _rescale(h, sums, u)

    memory.clock[0] += 1
    old_audio_sums, old_keyword_row = memory.audio_sums.copy(), keyword_row.copy()
    for other in range(len(memory.keywords)):
        if other != keyword:
            for r in range(rank):
                memory.keywords[other, r] = np.maximum(
                    rule.gamma * memory.keywords[other, r], MIN_FLOAT64
                )
    for step in range(rule.nw):
        to_audio = _update_audio(memory, rule, scratch, n_rows, u, step == 0)
        to_keyword = np.zeros(rank)
        _share_out_keyword(keyword_row, u, rule.beta, to_keyword)
        for r in range(rank):
            keyword_row[r] = rule.gamma * old_keyword_row[r] + to_keyword[r]
            memory.audio_sums[r] = np.maximum(
                rule.gamma * old_audio_sums[r] + to_audio[r], MIN_COLUMN_SUM
            )
            h[r] = to_audio[r] + to_keyword[r]
        _rescale(h, _column_sums(memory), u)


@compiled
def _gate(y: Doubles, label: int, theta: float) -> int:
    best = np.argmax(y)
    confidence = 1 - (y[best] - y[label]) / y.sum()  # equation 2
    return int(best) if confidence <= theta else label


@compiled
def count_same_choices(heard: Doubles, learned: Indices, labels: Indices, theta: float) -> int:
    """For how many stimuli a gate is known to choose as an earlier learner did."""
    for i in range(len(labels)):
        if theta > 0 and np.isnan(heard[i, 0]):
            return i
        if (_gate(heard[i], labels[i], theta) if theta > 0 else labels[i]) != learned[i]:
            return i
    return len(labels)


@compiled
def present(
    memory: Memory,
    rule: Rule,
    scratch: Scratch,
    counts: Counts,
    utterances: Indices,
    labels: Indices,
    theta: float,
    heard: Doubles,
) -> Indices:
    """Learn from each stimulus in turn, and return the keywords that were learned.

    `heard` gets the keyword activations by which the gate decided.
    """
    learned = labels.copy()
    for i in range(len(utterances)):
        n_rows = _gather(memory, counts, utterances[i], scratch)
        if theta > 0:
            _decode(memory, rule, scratch, n_rows, heard[i])
            learned[i] = _gate(heard[i], labels[i], theta)
        _learn(memory, rule, scratch, n_rows, learned[i])
    return learned


@compiled
def activations(
    memory: Memory, rule: Rule, scratch: Scratch, counts: Counts, utterances: Indices
) -> Doubles:
    """The reconstructed keyword vector of each utterance. Nothing is learned."""
    y = np.empty((len(utterances), len(memory.keywords)))
    for i in range(len(utterances)):
        _decode(memory, rule, scratch, _gather(memory, counts, utterances[i], scratch), y[i])
    return y
