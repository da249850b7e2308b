"""Rounds a layer's weights so that their errors cancel on real inputs.

Neighbouring pixels and channels move together, so the error of one weight can be taken up by those not yet rounded.
This is the error feedback of GPTQ, within blocks of inputs so that time and memory grow only as the weights do.
"""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass

import numpy as np

from ...graph.arrays import Array
from ...graph.builder import END, Builder
from ...graph.floats import FP32
from ...graph.ir import Value
from ..measure.measurements import flat
from .grid import Grid
from .layers import Layer

_BLOCK = 576
_STEP = 32
_ROWS_PER_BATCH = 1024
_ENOUGH_ROWS = 16384
_LARGEST_KERNEL = 27
_DAMPING = 0.01


@dataclass(frozen=True)
class Window:
    """What one output position of a layer reads. Layers with equal windows share their statistics."""

    tensor: str
    groups: int
    channels: int
    kernel: tuple[int, ...] = ()
    """Empty where it is one position."""
    dilations: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()

    @classmethod
    def of(cls, layer: Layer) -> Window | None:
        kernel, node = layer.weight.shape[2:], layer.node
        if node.op == "ConvTranspose" or math.prod(kernel) > _LARGEST_KERNEL:
            return None
        if math.prod(kernel) == 1:
            return cls(layer.input, layer.groups, layer.inputs)
        dilations = node.attrs.get("dilations", [1] * len(kernel))
        pads = node.attrs.get("pads", [0, 0] * len(kernel))
        if node.attrs.get("auto_pad", "").startswith("SAME"):
            pads = [(size - 1) * step // 2 for size, step in zip(kernel, dilations, strict=True)] * 2
        return cls(layer.input, layer.groups, layer.inputs, kernel, tuple(dilations), tuple(pads))

    @property
    def width(self) -> int:
        return self.channels * math.prod(self.kernel)

    def patches(self, op: Builder, tensor: Value) -> Value:
        """The windows at evenly spread positions, each as [channel, kernel position]."""
        rank = len(self.kernel)
        axes = list(range(2, 2 + rank))
        padded = op.Pad(tensor, [0, 0, *self.pads[:rank], 0, 0, *self.pads[rank:]])
        excess = op.Div(op.cast(op.Size(tensor), FP32), [self.channels * _ROWS_PER_BATCH] * rank)
        strides = op.Max(op.cast(op.Pow(excess, 1 / rank), np.int64), 1)
        views = []
        for position in itertools.product(*map(range, self.kernel)):
            starts = [index * step for index, step in zip(position, self.dilations, strict=True)]
            ends = [start - (k - 1) * step for start, k, step in zip(starts, self.kernel, self.dilations, strict=True)]
            view = op.Slice(padded, starts, [end or END for end in ends], axes, strides)
            views.append(op.Unsqueeze(view, [2]))
        return flat(op, op.Transpose(op.Concat(*views, axis=2), perm=[0, *range(3, 3 + rank), 1, 2]))


class Correlation:
    """The products of a window's values with each other, within each block."""

    def __init__(self, window: Window) -> None:
        self.groups, self.columns = window.groups, window.width // window.groups
        self.blocks = math.ceil(self.columns / _BLOCK)
        self.size = math.ceil(self.columns / self.blocks)
        self.products = np.zeros((self.groups * self.blocks, self.size, self.size), np.float32)
        self.rows = 0

    def add(self, rows: Array) -> None:
        if self.rows < _ENOUGH_ROWS and len(rows):
            odd_stride = 1 + 2 * (len(rows) // (2 * _ROWS_PER_BATCH))
            rows = rows[::odd_stride]
            blocks = self._in_blocks(rows.reshape(len(rows), self.groups, -1).transpose(1, 2, 0))
            self.products += blocks @ blocks.swapaxes(1, 2)
            self.rows += len(rows)

    def _in_blocks(self, values: Array) -> Array:
        """[group, column, n] as [block, column, n]."""
        padded = np.zeros((self.groups, self.blocks * self.size, values.shape[2]), np.float32)
        padded[:, : self.columns] = values
        return padded.reshape(-1, self.size, values.shape[2])

    def _feedback(self) -> Array:
        """For each block, how much of column j's error column i takes up, where j comes before i."""
        products = self.products.astype(np.float64)
        power = np.einsum("bii->bi", products)
        # The fewer the rows, the less their correlations are trusted.
        power += power * (self.size / (4 * self.rows)) + _DAMPING * power.mean(1, keepdims=True) + 1e-30
        upper = np.linalg.cholesky(products[:, ::-1, ::-1])[:, ::-1, ::-1]
        return np.ascontiguousarray((upper / np.einsum("bii->bi", upper)[:, None, :]).swapaxes(1, 2), np.float32)

    def rounded(self, layer: Layer, steps: Array, grid: Grid) -> Array:
        """A weight that is already divided by its scales, as 8-bit numbers."""
        if not self.rows or not np.isfinite(self.products).all():
            return grid.rounded(steps)
        shape = layer.blocks(steps).shape
        exact = self._in_blocks(layer.blocks(steps).reshape(*shape[:2], -1).swapaxes(1, 2))
        feedback, errors, result = self._feedback(), np.zeros_like(exact), np.zeros(exact.shape, grid.dtype)
        for start in range(0, self.size, _STEP):
            wanted = exact[:, start : start + _STEP] + feedback[:, start : start + _STEP, :start] @ errors[:, :start]
            for i in range(start, min(start + _STEP, self.size)):
                recent = feedback[:, i : i + 1, start:i] @ errors[:, start:i]
                result[:, i] = grid.rounded(wanted[:, i - start] + recent[:, 0])
                errors[:, i] = exact[:, i] - result[:, i].astype(np.float32)
        values = np.empty(steps.shape, grid.dtype)
        layer.blocks(values)[:] = (
            result.reshape(self.groups, -1, shape[1])[:, : self.columns].swapaxes(1, 2).reshape(shape)
        )
        return values
