"""The naming layer's three products on a core. BLAS runs such thin ones at half its rate.

The layer is words × hidden here, with at least LANES words and a multiple of LANES hidden units.
"""

import numpy as np

from trainables.compiling import compiled, inlined
from trainables.curiosity.core_adam import AdamStep, send_for, update
from trainables.simd import LANES, Floats, broadcast, fma, load, prefetch, splat, store, transpose

ROWS = 6  # of a block of sums, which then fills the registers of the narrowest CPU
WORDS_PER_PASS = 32


@inlined
def _add_product(
    left: Floats, first_row: int, first: int, right: Floats, at: int, depth: int, sums: Floats
) -> None:
    """Add ROWS × depth of `left`, from column `first`, times depth × LANES of `right` from `at`."""
    down, along, last = left.strides[0] // 4, left.strides[1] // 4, len(left) - 1
    start = first * along
    # Past the end, the last row stands in.
    row_a, row_b = start + first_row * down, start + min(first_row + 1, last) * down
    row_c, row_d = start + min(first_row + 2, last) * down, start + min(first_row + 3, last) * down
    row_e, row_f = start + min(first_row + 4, last) * down, start + min(first_row + 5, last) * down
    a, b, c = load(sums, 0), load(sums, LANES), load(sums, 2 * LANES)
    d, e, f = load(sums, 3 * LANES), load(sums, 4 * LANES), load(sums, 5 * LANES)
    for k in range(depth):
        vector = load(right, at + k * right.shape[1])
        a = fma(broadcast(left, row_a + k * along), vector, a)
        b = fma(broadcast(left, row_b + k * along), vector, b)
        c = fma(broadcast(left, row_c + k * along), vector, c)
        d = fma(broadcast(left, row_d + k * along), vector, d)
        e = fma(broadcast(left, row_e + k * along), vector, e)
        f = fma(broadcast(left, row_f + k * along), vector, f)
    for row, value in enumerate((a, b, c, d, e, f)):
        store(sums, row * LANES, value)


@compiled
def logits(hidden: Floats, layer: Floats, bias: Floats, tile: Floats, sums: Floats) -> Floats:
    """hidden @ layer' + bias"""
    n_words, width = layer.shape
    out = np.empty((len(hidden), n_words), np.float32)
    offsets, n_blocks = np.arange(LANES) * width, -(-len(hidden) // ROWS)
    lines_per_block = -(-width // n_blocks)
    for start in range(0, n_words, LANES):
        word = min(start, n_words - LANES)  # the last tile overlaps the one before
        for unit in range(0, width, LANES):
            transpose(layer, offsets, word * width + unit, tile, unit * LANES, LANES)
        for block in range(n_blocks):
            for line in range(block * lines_per_block, (block + 1) * lines_per_block):
                prefetch(layer, (word + LANES) * width + line * LANES)
            for row in range(ROWS):
                store(sums, row * LANES, load(bias, word))
            _add_product(hidden, block * ROWS, 0, tile, 0, width, sums)
            for row in range(min(ROWS, len(hidden) - block * ROWS)):
                store(out, (block * ROWS + row) * n_words + word, load(sums, row * LANES))
    return out


@compiled
def backward(d_logits: Floats, layer: Floats, out: Floats, sums: Floats) -> None:
    """Add d_logits @ layer to `out`, which has a whole number of blocks."""
    n_words, width = layer.shape
    for word in range(0, n_words, WORDS_PER_PASS):
        depth, ahead = min(WORDS_PER_PASS, n_words - word), (word + WORDS_PER_PASS) * width
        for first in range(0, len(d_logits), ROWS):
            for unit in range(0, width, LANES):
                for row in range(ROWS):
                    prefetch(layer, ahead + row * LANES)
                    store(sums, row * LANES, load(out, (first + row) * width + unit))
                ahead = min(ahead + ROWS * LANES, (word + 2 * WORDS_PER_PASS) * width)
                _add_product(d_logits, first, word, layer, word * width + unit, depth, sums)
                for row in range(ROWS):
                    store(out, (first + row) * width + unit, load(sums, row * LANES))


@compiled
def learn(d_logits: Floats, hidden: Floats, step: AdamStep, sums: Floats) -> None:
    """Take a step along d_logits' @ hidden."""
    by_word, width = d_logits.T, hidden.shape[1]
    for word in range(0, len(by_word), ROWS):
        for unit in range(0, width, LANES):
            for row in range(ROWS):
                send_for(step, (word + ROWS) * width + unit * ROWS + row * LANES)
                store(sums, row * LANES, splat(0.0))
            _add_product(by_word, word, 0, hidden, unit, len(hidden), sums)
            for row in range(min(ROWS, len(by_word) - word)):
                update(step, (word + row) * width + unit, load(sums, row * LANES))
