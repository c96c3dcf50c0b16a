"""Rough seconds of one core for the work of a pass. Only their ratios matter."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from bigpca.blocks.base import FLOAT64
from bigpca.engine.tasks import Layout
from bigpca.io.metadata import PLAIN_RATE, Storage

FLOAT32_FLOPS = 1.6e11
LAPACK_FLOPS = 1.5e10
PASS_SECONDS = 0.002


def flops(dtype: np.dtype) -> float:
    return FLOAT32_FLOPS * 4 / dtype.itemsize


def entries(storage: Storage) -> int:
    return storage.shape[0] * storage.shape[1]


def holds_a_grain(storage: Storage) -> bool:
    """Whether a reader keeps the grain that it decoded last. A view with another grain does not."""
    return storage.held == math.prod(storage.chunk_shape) and storage.kind == "dense"


def repeats(storage: Storage, layout: Layout) -> int:
    """How often a pass reads each grain: once for each tile that cuts it, unless those tiles come in a row."""
    other = 1 - layout.axis
    along, across = (-(-storage.chunk_shape[axis] // layout.tile[axis]) for axis in (layout.axis, other))
    if not holds_a_grain(storage):
        return along * across
    return 1 if storage.chunk_shape[other] >= storage.shape[other] else along


def bytes_read(storage: Storage, layout: Layout) -> float:
    return storage.nbytes * repeats(storage, layout)


def reading(storage: Storage, layout: Layout) -> float:
    """Reading and standardising the matrix once."""
    blocks = entries(storage) / (layout.step * layout.tile[1 - layout.axis])
    preparing = storage.nbytes / (6e10 if storage.kind == "sparse" else 1.5e10)  # Most sparse entries stay as read.
    return bytes_read(storage, layout) / storage.rate + preparing + blocks * 1e-4


def rereading(storage: Storage, layout: Layout, kept: float) -> float:
    """Reading it again, when the share `kept` of its blocks has stayed in memory."""
    in_memory = replace(storage, rate=PLAIN_RATE, chunk_shape=(1, 1))
    return (1 - kept) * reading(storage, layout) + kept * reading(in_memory, layout)


def product(storage: Storage, layout: Layout, columns: int, dtype: np.dtype) -> float:
    """Multiplying the matrix by a thin one. Each step also goes through the thin matrix once."""
    panels = -(-columns // 16)
    per_entry = {
        "dense": 2 * (columns + 8) / flops(dtype) * (1 + 12 / layout.step),
        "sparse": max(panels, 1.25) * 1.7e-10 * dtype.itemsize * (storage.density + 10 / layout.step),
        "packed": panels * 2.6e-11 * dtype.itemsize * (1 + 32 / layout.step),
    }[storage.kind]
    return entries(storage) * per_entry


def gram(storage: Storage, layout: Layout, dtype: np.dtype) -> float:
    """Multiplying the matrix by itself. Each step also adds a whole square to the total."""
    size = storage.shape[1 - layout.axis]
    if storage.kind == "sparse" and storage.density < 0.05:
        return entries(storage) * size * (1.5e-9 * storage.density**2 + 300 / layout.step / flops(dtype))
    return entries(storage) * (size * (1 + 300 / layout.step) / flops(dtype) + 5e-10)


def qr(storage: Storage, layout: Layout) -> float:
    size = storage.shape[1 - layout.axis]
    return entries(storage) * 2 * (size + 30) * (1 + size / layout.step) / (flops(FLOAT64) * 0.8)
