"""Whether nodes can run at sizes that they were not traced for, as they must where a graph ignores their results."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from ...config.profile import Profile
from ...graph.files import read_graph
from ...graph.ir import Body, Decline, Node, Shape, Value
from ...graph.operators import READERS
from ...graph.prover import Prover
from ...graph.shapes import declare_inputs, refresh
from ...graph.shapes.layout import ARITHMETIC, COMPARISONS, UNARY, ints_in, pad_amounts, sizes_in
from ...graph.shapes.spans import span_in
from ...graph.sizes import Size, follows_profile, grid_of, product, symbols_in
from ...graph.walking import all_tensors


@dataclass(frozen=True)
class MergedModel:
    model: ir.Model
    idle: set[str | None]
    """The names of the nodes that some variant lacks."""
    choices: list[tuple[str | None, str | None]]
    """The names of each two tensors that the size chooses between. Of different shapes, they would broadcast."""

    def runs_everywhere(self, file: Path, profile: Profile) -> bool:
        """Given the model as a file. False means only that no proof was found."""
        graph = _analysed(file, profile)
        values: dict[str | None, Value] = {value.name: value for value in all_tensors(graph)}
        try:
            alike = all(graph.region.same_shape(values[a].shape, values[b].shape) for a, b in self.choices)
            return alike and all(_can_run(node, graph.region) for node in graph.nodes if node.name in self.idle)
        except Decline:
            return False


def fails_somewhere(file: Path, profile: Profile) -> bool:
    """Whether the graph's shapes do not fit at some declared size, of those that are few enough to try them all."""
    graph = _analysed(file, profile)
    for node in (node for node in graph.nodes if node.full_name in _DECIDED_BY_SIZES):
        with contextlib.suppress(Decline):
            sizes = [size for x in (*node.inputs, *node.outputs) for size in (*x.shape, *(x.sizes or ()))]
            is_exact = all(map(follows_profile, sizes)) and grid_of(symbols_in(sizes)) is not None
            if is_exact and not _CONDITIONS[node.op](node, graph.region):
                return True
    return False


def _analysed(file: Path, profile: Profile) -> Body:
    graph = read_graph(file).graph
    declare_inputs(graph, profile)
    for node in graph.nodes:
        refresh(node)
    return graph


def _can_run(node: Node, region: Prover) -> bool:
    sizes = [size for value in node.outputs for size in value.shape]
    if not all(follows_profile(size) and region.at_most(0, size) for size in sizes):
        return False
    return node.full_name in _CONDITIONS and _CONDITIONS[node.full_name](node, region)


def _fits(shape: Shape, node: Node, region: Prover) -> bool:
    pairs = zip(reversed(shape), reversed(node.outputs[0].shape), strict=False)
    return all(region.equal(size, full) or region.equal((size - 1) * (size - full), 0) for size, full in pairs)


def _broadcasts(node: Node, region: Prover) -> bool:
    return all(_fits(value.shape, node, region) for value in node.inputs)


def _divides(node: Node, region: Prover) -> bool:
    divisor = node.inputs[1]
    is_safe = divisor.dtype.kind not in "iu" or all(region.is_equal(size, 0) == 0 for size in sizes_in(divisor))
    return is_safe and _broadcasts(node, region)


def _expands(node: Node, region: Prover) -> bool:
    return _fits(node.inputs[0].shape, node, region) and _fits(sizes_in(node.inputs[1]), node, region)


def _keeps_count(node: Node, region: Prover) -> bool:
    return region.equal(product(node.inputs[0].shape), product(node.outputs[0].shape))


def _reshapes(node: Node, region: Prover) -> bool:
    wanted = sizes_in(node.inputs[1])
    given = [size for size, asked in zip(node.outputs[0].shape, wanted, strict=True) if asked != -1]
    # What -1 stands for is found by a division.
    least = int(-1 in wanted)
    is_plain = all(size == -1 or region.at_most(0, size) for size in wanted)
    return is_plain and all(region.at_most(least, size) for size in given) and _keeps_count(node, region)


def _joins(node: Node, region: Prover) -> bool:
    axis = node.attrs["axis"] % node.outputs[0].rank
    first, *others = (value.shape[:axis] + value.shape[axis + 1 :] for value in node.inputs)
    return all(region.same_shape(first, other) for other in others)


def _pads(node: Node, region: Prover) -> bool:
    mode = node.attrs.get("mode", "constant")
    return all(
        region.at_most(0, amount) and (mode == "constant" or region.at_most(amount + 1, size))
        for size, amounts in zip(node.inputs[0].shape, pad_amounts(node), strict=True)
        for amount in amounts
    )


def _lie_within(indices: Value, length: Size, region: Prover) -> bool:
    ends = span_in(indices, region) if indices.sizes is None else indices.sizes
    return all(
        not isinstance(end, float) and region.at_most(-length, end) and region.at_most(end + 1, length) for end in ends
    )


def _gathers(node: Node, region: Prover) -> bool:
    return _lie_within(node.inputs[1], node.inputs[0].shape[node.attrs.get("axis", 0)], region)


def _scatters(node: Node, region: Prover) -> bool:
    """Along the first axis, as the exporter writes an assignment to a slice."""
    data, indices, updates = node.inputs
    fits = indices.shape[-1] == 1 and region.same_shape(updates.shape, indices.shape[:-1] + data.shape[1:])
    return fits and _lie_within(indices, data.shape[0], region)


_HARMLESS = (*UNARY, *READERS, "Cast", "CastLike", "Clip", "ConstantOfShape", "Transpose", "Trilu", "Unsqueeze")
_CONDITIONS: dict[str, Callable[[Node, Prover], bool]] = {
    **dict.fromkeys(_HARMLESS, lambda node, region: True),
    **dict.fromkeys((*ARITHMETIC, *COMPARISONS, "Where"), _broadcasts),
    **dict.fromkeys(("Div", "Mod"), _divides),
    **dict.fromkeys(("Squeeze", "Flatten"), _keeps_count),
    "Concat": _joins,
    "Expand": _expands,
    "Gather": _gathers,
    "Pad": _pads,
    "Range": lambda node, region: 0 not in ints_in(node.inputs[2]),
    "Reshape": _reshapes,
    "ScatterND": _scatters,
    "Slice": lambda node, region: not node.input(4) or 0 not in ints_in(node.inputs[4]),
}
"""When each light operator can run. Any other keeps the variants from being merged."""
_DECIDED_BY_SIZES = frozenset({*ARITHMETIC, *COMPARISONS, "Where", "Concat", "Expand", "Reshape", "Squeeze"})
