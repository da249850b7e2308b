"""Every sample of an operator that has arguments of its own, with the axes along which it can grow."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from operators_catalogue import CATALOGUE, OneOperator, are_plain
from torch.utils._pytree import tree_flatten, tree_leaves

GROWTH = (0, 1, 3)
"""What is added to each dynamic axis."""
INTEGER_SAMPLES = 2
MUST_BE_SORTED = {"bucketize": 1, "searchsorted": 0}
"""By the number of the tensor."""
DYNAMIC_SAMPLES = 5
"""For each operator, since tracing with symbolic sizes takes most of the time."""


@dataclass
class Sample:
    module: OneOperator
    tensors: list[torch.Tensor]
    label: str
    dynamic: frozenset[tuple[int, int]] = frozenset()
    """Pairs of a tensor's number and its axis."""
    kept: int | None = None
    """The number of a tensor that keeps its own size and values."""

    def grown(self, growth: int) -> list[np.ndarray]:
        """The sample's own values, repeated along the dynamic axes."""
        arrays = [tensor.numpy() for tensor in self.tensors]
        for number, axis in self.dynamic:
            length = arrays[number].shape[axis]
            arrays[number] = arrays[number].take(range(length + growth), axis, mode="wrap")
        return arrays

    def answer(self, arrays: list[np.ndarray], wide: bool = False) -> list[np.ndarray] | None:
        """PyTorch's, with `wide` in float64. None where it raises, or returns other than plain real tensors."""
        tensors = [torch.tensor(x, dtype=torch.float64 if wide and x.dtype == np.float32 else None) for x in arrays]
        try:
            outputs = tree_leaves(self.module(*tensors))
            return [output.detach().resolve_neg().numpy() for output in outputs] if are_plain(outputs) else None
        except Exception:
            return None


def samples_of(name: str) -> list[Sample]:
    samples = _distinct(CATALOGUE[name], torch.float32)
    if CATALOGUE[name].supports_dtype(torch.int64, "cpu"):
        samples += _distinct(CATALOGUE[name], torch.int64)[:INTEGER_SAMPLES]
    for sample in samples:
        sample.kept = MUST_BE_SORTED.get(name)
    for sample in samples[:: math.ceil(len(samples) / DYNAMIC_SAMPLES) or 1]:
        _find_dynamic_axes(sample)
    return samples


def _distinct(info, dtype: torch.dtype) -> list[Sample]:
    """Of samples that differ only in shapes and values, the one with most axes that are longer than 1."""
    torch.manual_seed(0)
    alike: dict[str, list[Sample]] = {}
    for given in info.sample_inputs_func(info, "cpu", dtype, False):
        arguments = (given.input, given.args, given.kwargs)
        leaves, tree = tree_flatten(arguments)
        tensors = [leaf for leaf in leaves if torch.is_tensor(leaf)]
        if are_plain(tensors) and not _trains(info.name, given):
            key = repr([leaf.dtype if torch.is_tensor(leaf) else leaf for leaf in leaves]) + str(tree)
            label = repr(tree.unflatten([_described(leaf) for leaf in leaves])).replace("'", "")
            tensors = [tensor.detach().clone().contiguous() for tensor in tensors]
            alike.setdefault(key, []).append(Sample(OneOperator(info.op, arguments).eval(), tensors, label))
    ranked = (sorted(group, key=_long_axes, reverse=True) for group in alike.values())
    chosen = (next((sample for sample in group if sample.answer(sample.grown(0))), None) for group in ranked)
    return [sample for sample in chosen if sample]


def _trains(name: str, given) -> bool:
    drops = name.endswith("multi_head_attention_forward") and given.args[9]
    return bool(given.kwargs.get("training") or given.kwargs.get("dropout_p") or drops)


def _described(leaf):
    return f"{leaf.dtype}{list(leaf.shape)}".removeprefix("torch.") if torch.is_tensor(leaf) else leaf


def _long_axes(sample: Sample) -> int:
    return sum(length > 1 for tensor in sample.tensors for length in tensor.shape)


def _find_dynamic_axes(sample: Sample) -> None:
    """The first and last axis of the first tensor, each alone or with others of its length, where PyTorch lets them."""
    shapes = [tensor.shape for tensor in sample.tensors]
    for axis in sorted({0, len(shapes[0]) - 1}) if shapes[0] else ():
        if (length := shapes[0][axis]) == 1:
            continue
        equal = {(n, other) for n, shape in enumerate(shapes) for other, size in enumerate(shape) if size == length}
        aligned = {(n, other) for n, other in equal if other - len(shapes[n]) == axis - len(shapes[0])}
        before = sample.dynamic
        for axes in ({(0, axis)}, aligned, equal):
            sample.dynamic = before | axes
            may_grow = all(number != sample.kept for number, _ in axes)
            if may_grow and all(sample.answer(sample.grown(growth)) for growth in GROWTH[1:]):
                break
            sample.dynamic = before
