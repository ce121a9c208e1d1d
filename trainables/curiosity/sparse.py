"""A batch's features on a CPU, where skipping their zeros halves the two largest products."""

from typing import NamedTuple

import numpy as np
import torch
from numba import njit
from numpy.typing import NDArray
from torch import Tensor

from trainables.simd import LANES, aligned_zeros, fma, load, splat, store

# A tile of the dense factor is DEPTH × COLUMNS, and stays in the L1 cache.
COLUMNS = 4 * LANES
DEPTH = 112

Floats = NDArray[np.float32]

compiled = njit(cache=True, nogil=True, error_model="numpy")


class Entries(NamedTuple):
    """A matrix's non-zero values, in order of band (`depth` columns) and then of row."""

    starts: NDArray[np.uint32]  # of each band and row
    offsets: NDArray[np.uint32]  # where in a tile each value's partner row begins
    values: Floats
    depth: int


class SparseFeatures:
    """`agent.DenseFeatures` for one run, with weights a multiple of COLUMNS wide."""

    def __init__(self, features: Tensor) -> None:
        self.shape: torch.Size = features.shape
        self._entries = _compress(features.flatten(0, 2).numpy())

    def times(self, weights: Tensor) -> Tensor:
        result = torch.empty(1, self.shape[1] * self.shape[2], weights.shape[2])
        _multiply(
            self._entries, weights[0].numpy(), result[0].numpy(), aligned_zeros(DEPTH, COLUMNS)
        )
        return result

    def transposed_times(self, other: Tensor, out: Tensor) -> None:
        entries = _transpose(self._entries, other.shape[1], self.shape[3])
        _multiply(entries, other[0].numpy(), out[0].numpy(), aligned_zeros(entries.depth, COLUMNS))


@compiled
def _compress(matrix: Floats) -> Entries:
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
    return Entries(starts, offsets, values, DEPTH)


@compiled
def _transpose(entries: Entries, n_rows: int, n_columns: int) -> Entries:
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
    return Entries(starts, offsets, values, n_rows)


@compiled
def _multiply(entries: Entries, dense: Floats, out: Floats, tile: Floats) -> None:
    starts, offsets, values, depth = entries
    n_rows, width = out.shape
    for first in range(0, len(dense), depth):
        band = first // depth * n_rows
        for column in range(0, width, COLUMNS):
            for row in range(min(depth, len(dense) - first)):
                for lane in range(0, COLUMNS, LANES):
                    source = (first + row) * width + column + lane
                    store(tile, row * COLUMNS + lane, load(dense, source))
            for row in range(n_rows):
                at = row * width + column
                a = b = c = d = splat(0.0)
                if first:
                    a, b = load(out, at), load(out, at + LANES)
                    c, d = load(out, at + 2 * LANES), load(out, at + 3 * LANES)
                for entry in range(starts[band + row], starts[band + row + 1]):
                    offset, value = np.intp(offsets[entry]), splat(values[entry])
                    a = fma(load(tile, offset), value, a)
                    b = fma(load(tile, offset + LANES), value, b)
                    c = fma(load(tile, offset + 2 * LANES), value, c)
                    d = fma(load(tile, offset + 3 * LANES), value, d)
                store(out, at, a)
                store(out, at + LANES, b)
                store(out, at + 2 * LANES, c)
                store(out, at + 3 * LANES, d)
