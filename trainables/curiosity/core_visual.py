"""The visual layer's two products on a core, which skip the features' zeros."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trainables.compiling import compiled, inlined
from trainables.curiosity.core_adam import AdamStep, send_for, update
from trainables.simd import LANES, Floats, fma, load, prefetch, splat, store

# A tile of the dense factor is DEPTH × COLUMNS, and stays in the L1 cache.
COLUMNS = 4 * LANES
DEPTH = 112
ROWS_AHEAD = 6


class Entries(NamedTuple):
    """A matrix's non-zero values, in order of band (DEPTH columns) and then of row."""

    starts: NDArray[np.uint32]  # of each band and row
    offsets: NDArray[np.uint32]  # where in a tile each value's partner row begins
    values: Floats


@compiled
def compress(matrix: Floats) -> Entries:
    n_rows, n_columns = matrix.shape
    starts = np.zeros(-(-n_columns // DEPTH) * n_rows + 1, np.uint32)
    offsets, values = np.empty(matrix.size + 1, np.uint32), np.empty(matrix.size + 1, np.float32)
    end = np.uint64(0)
    for first in range(0, n_columns, DEPTH):
        for row in range(n_rows):
            for column, value in enumerate(matrix[row, first : first + DEPTH]):
                offsets[end], values[end] = column * COLUMNS, value
                end += np.uint64(value != 0)  # a branch here would be mispredicted
            starts[first // DEPTH * n_rows + row + 1] = end
    return Entries(starts, offsets, values)


@compiled
def transpose(entries: Entries, n_rows: int, n_columns: int) -> Entries:
    """As one band: a batch has few enough objects."""
    starts = np.zeros(n_columns + 2, np.uint32)
    size = entries.starts[-1]
    offsets, values = np.empty(size, np.uint32), np.empty(size, np.float32)
    for first in range(0, n_columns, DEPTH):
        band = first // DEPTH * n_rows
        counts = starts[first + 2 :]
        for offset in entries.offsets[entries.starts[band] : entries.starts[band + n_rows]]:
            counts[offset // np.uint32(COLUMNS)] += 1
    starts = np.cumsum(starts).astype(np.uint32)
    for first in range(0, n_columns, DEPTH):
        band, ends = first // DEPTH * n_rows, starts[first + 1 :]
        for row in range(n_rows):
            for entry in range(entries.starts[band + row], entries.starts[band + row + 1]):
                column = entries.offsets[entry] // np.uint32(COLUMNS)
                offsets[ends[column]], values[ends[column]] = row * COLUMNS, entries.values[entry]
                ends[column] += 1
    return Entries(starts, offsets, values)


@inlined
def _fill(tile: Floats, dense: Floats, first: int, column: int) -> None:
    for row in range(min(len(tile), len(dense) - first)):
        for lane in range(0, COLUMNS, LANES):
            source = (first + row) * dense.shape[1] + column + lane
            store(tile, row * COLUMNS + lane, load(dense, source))


@inlined
def _add_row(entries: Entries, row: int, tile: Floats, sums: Any) -> Any:
    """Add one row of a band, times the tile, to four vectors."""
    a, b, c, d = sums
    for entry in range(entries.starts[row], entries.starts[row + 1]):
        offset, value = np.intp(entries.offsets[entry]), splat(entries.values[entry])
        a = fma(load(tile, offset), value, a)
        b = fma(load(tile, offset + LANES), value, b)
        c = fma(load(tile, offset + 2 * LANES), value, c)
        d = fma(load(tile, offset + 3 * LANES), value, d)
    return a, b, c, d


@compiled
def multiply(entries: Entries, layer: Floats, out: Floats, tile: Floats) -> None:
    n_rows, width = out.shape
    zero, lines_per_row = splat(0.0), -(-DEPTH * COLUMNS // (LANES * n_rows))
    for first in range(0, len(layer), DEPTH):
        band, ahead = first // DEPTH * n_rows, (first + DEPTH) * width
        for column in range(0, width, COLUMNS):
            _fill(tile, layer, first, column)
            for row in range(n_rows):
                for _ in range(lines_per_row):
                    prefetch(layer, ahead)
                    ahead += LANES
                at, sums = row * width + column, (zero, zero, zero, zero)
                if first:
                    a, b = load(out, at), load(out, at + LANES)
                    sums = a, b, load(out, at + 2 * LANES), load(out, at + 3 * LANES)
                for lane, value in enumerate(_add_row(entries, band + row, tile, sums)):
                    store(out, at + lane * LANES, value)


@compiled
def learn(transposed: Entries, d_projection: Floats, step: AdamStep, tile: Floats) -> None:
    """Take a step along features' @ d_projection."""
    (n_rows, width), zero = step.weights.shape, splat(0.0)
    for column in range(0, width, COLUMNS):
        _fill(tile, d_projection, 0, column)
        for row in range(n_rows):
            at = row * width + column
            for lane in range(0, COLUMNS, LANES):
                send_for(step, at + ROWS_AHEAD * width + lane)
            gradients = _add_row(transposed, row, tile, (zero, zero, zero, zero))
            for lane, gradient in enumerate(gradients):
                update(step, at + lane * LANES, gradient)
