"""What in a graph meets each known fault. Each function gives the nodes that do, in the graph's order."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from ..config.profile import Profile
from ..graph.floats import is_floating, is_half
from ..graph.operators import LAYERS, QUANTIZERS, READERS, RESHAPES
from ..graph.walking import before, consumers, sources
from .profiles import shape_range

if TYPE_CHECKING:
    from ..graph.ir import Body, Node, Value

_COPIES = QUANTIZERS | {"Cast", "Identity"}
_LAYOUT = _COPIES | RESHAPES
_SCORING = _LAYOUT | {"Add", "Sub", "Mul", "Div", "Where", "Tanh"}
"""What may lie between an attention's first product and its softmax: the scale, a bias, a mask."""
_PROJECTING = _LAYOUT | {"Split", "Slice", "Gather", "LayerNormalization"}
_WEIGHTED = ("MatMul", "Gemm", "Add", "Mul", "Div")


@dataclass(frozen=True)
class Attention:
    softmax: Node
    query: Value
    key: Value
    value: Value


@dataclass(frozen=True)
class Model:
    """What the builder is given."""

    graph: Body
    profiles: list[Profile]

    def nodes(self, *operators: str) -> list[Node]:
        return [node for node in self.graph.walk() if node.op in operators]

    @cached_property
    def attentions(self) -> list[Attention]:
        found = []
        for softmax in self.nodes("Softmax"):
            scores = _nearest_before(softmax.inputs[0], "MatMul", _SCORING)
            mixed = _nearest_after(softmax.outputs[0], "MatMul", _LAYOUT | {"Where", "Mul"})
            if scores and mixed and not any(map(_is_weight, (*scores.inputs, *mixed.inputs))):
                found.append(Attention(softmax, scores.inputs[0], scores.inputs[1], mixed.inputs[1]))
        return found

    @cached_property
    def batch(self) -> tuple[int, int]:
        """The least and the greatest first axis of the first input that has several."""
        ranges = [shape_range(spec, self.profiles[0]) for spec in self.profiles[0].inputs if len(spec.shape) > 1]
        return next(((low[0], high[0]) for low, _, high in ranges), (1, 1))


def _is_weight(value: Value) -> bool:
    return before(value, _LAYOUT).is_constant


def _is_dynamic(value: Value) -> bool:
    return not all(isinstance(size, int) for size in value.facts.shape or ())


def _nearest_before(value: Value, operator: str, through: Collection[str]) -> Node | None:
    waiting = [value]
    for tensor in waiting:
        if node := tensor.made_by(operator):
            return node
        if node := tensor.made_by(*through):
            waiting += [operand for operand in node.inputs if is_floating(operand) and operand not in waiting]
    return None


def _nearest_after(value: Value, operator: str, through: Collection[str]) -> Node | None:
    waiting = consumers(value)
    for node in waiting:
        if node.op == operator:
            return node
        if node.op in through:
            waiting += [user for user in consumers(node.outputs[0]) if user not in waiting]
    return None


def _unprojected(value: Value) -> Value:
    """The tensor that linear layers, norms and changes of layout turned into this one."""
    while node := (value := before(value, _PROJECTING)).made_by(*_WEIGHTED):
        computed = [operand for operand in node.inputs if operand.name and not _is_weight(operand)]
        if len(computed) != 1:
            break
        value = computed[0]
    return value


def unlike_cumsums(model: Model) -> Iterator[Node]:
    first: dict[Value, object] = {}
    for node in model.nodes("CumSum"):
        x, axes = node.inputs[0], node.inputs[1].ints
        axis = axes[0] % len(x.facts.shape) if axes and x.facts.shape else node.inputs[1]
        kind = axis, node.attrs.get("exclusive", 0), node.attrs.get("reverse", 0)
        if first.setdefault(x, kind) != kind:
            yield node


def several_profiles(model: Model) -> Iterator[None]:
    if len(model.profiles) > 1:
        yield None


def boolean_constants(model: Model) -> Iterator[Node]:
    for node in model.graph.walk():
        if any(value.is_constant and value.dtype.kind == "b" for value in node.inputs):
            yield node


def dynamic_attention(model: Model) -> Iterator[Node]:
    if any(dim.min < dim.max for dim in model.profiles[0].dims.values()):
        yield from (each.softmax for each in model.attentions if _is_dynamic(each.softmax.inputs[0]))


def rotary_vision_attention(model: Model) -> Iterator[Node]:
    """A rotary embedding negates half of each query. The convolution, which cuts the patches, tells a ViT."""
    if model.nodes("Conv"):
        through = _LAYOUT | {"Add", "Mul", "Concat", "Slice", "Split"}
        yield from (each.softmax for each in model.attentions if _nearest_before(each.query, "Neg", through))


def transposes_at_batch_one(model: Model) -> Iterator[Node]:
    if model.batch[0] <= 1 < model.batch[1]:
        yield from (node for node in model.nodes("Transpose") if _is_dynamic(node.inputs[0]))


def batched_reduced_attention(model: Model) -> Iterator[Node]:
    """SegFormer shortens its keys, and not its queries, with a strided convolution."""
    for each in model.attentions if model.batch[1] > 1 else ():
        keys = _unprojected(each.key)
        conv = keys.made_by("Conv")
        if conv and max(conv.attrs.get("strides", [1])) > 1 and _unprojected(each.query) is not keys:
            yield each.softmax


def half_attention(model: Model) -> Iterator[Node]:
    return (each.softmax for each in model.attentions if is_half(each.query))


def half_attention_of_transposed_inputs(model: Model) -> Iterator[Node]:
    for each in model.attentions:
        transposes = (operand.made_by("Transpose") for operand in (each.query, each.key, each.value))
        if is_half(each.query) and any(node.inputs[0] in model.graph.inputs for node in transposes if node):
            yield each.softmax


def bounds_before_nan_tests(model: Model) -> Iterator[Node]:
    """A lost NaN changes a finite result only where the model looks for one."""
    tests = model.nodes("IsNaN") + [node for node in model.nodes("Equal") if node.inputs[0] is node.inputs[1]]
    waiting, upstream = list(tests), set()
    while waiting:
        node = waiting.pop()
        if node not in upstream and node.op not in READERS | LAYERS:
            upstream.add(node)
            waiting += [value.producer for value in sources(node) if value.producer]
    return (node for node in model.nodes("Min", "Clip") if node in upstream and is_floating(node.outputs[0]))


def capped_relus_after_products(model: Model) -> Iterator[Node]:
    for node in model.nodes("Clip"):
        low, added = node.input(1), node.inputs[0].made_by("Add")
        is_linear = node.inputs[0].made_by("Gemm") or (added and any(x.made_by("MatMul") for x in added.inputs))
        if is_linear and low and low.fill == 0 and node.input(2):
            yield node


def dynamic_ifs(model: Model) -> Iterator[Node]:
    return (node for node in model.nodes("If") if any(map(_is_dynamic, node.outputs)))


def dynamic_ifs_before_transposed_resizes(model: Model) -> Iterator[Node]:
    for node in dynamic_ifs(model):
        transposes = filter(None, (_nearest_after(value, "Transpose", _COPIES) for value in node.outputs))
        if any(_nearest_after(transpose.outputs[0], "Resize", _LAYOUT) for transpose in transposes):
            yield node


def deformable_attention(model: Model) -> Iterator[Node]:
    """Sampled values, weighted by a softmax."""
    for node in model.nodes("GridSample"):
        weighting = _nearest_after(node.outputs[0], "Mul", _LAYOUT | {"Concat"})
        if weighting and any(_nearest_before(operand, "Softmax", _LAYOUT) for operand in weighting.inputs):
            yield node


def long_scatters(model: Model) -> Iterator[Node]:
    for node in model.nodes("ScatterElements"):
        data, indices = (value.facts.shape for value in node.inputs[:2])
        axis = node.attrs.get("axis", 0)
        if data and indices and isinstance(data[axis], int) and not isinstance(indices[axis], int):
            yield node


def half_grouped_1d_convolutions(model: Model) -> Iterator[Node]:
    """wav2vec2's positional embedding, which is the first suspect."""
    for node in model.nodes("Conv") if model.attentions else ():
        if is_half(node.outputs[0]) and len(node.inputs[1].facts.shape or ()) == 3 and node.attrs.get("group", 1) > 1:
            yield node


def selections_from_fp32_products(model: Model) -> Iterator[Node]:
    if any(is_floating(node.outputs[0]) and not is_half(node.outputs[0]) for node in model.nodes(*LAYERS)):
        yield from model.nodes("TopK")
