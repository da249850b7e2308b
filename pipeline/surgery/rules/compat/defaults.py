"""What ONNX lets a node leave out, and the parser then gets wrong."""

from __future__ import annotations

from ....graph.operators import QUANTIZERS, RECURRENT
from ...capabilities.arithmetic import SELU_DEFAULTS
from ...capabilities.axes import ends_in_empty_input
from ...capabilities.types import lacks_channel_axis
from ...capabilities.vision import lacks_kernel_shape
from ...rule import Builder, Node, Replacement, rule


@rule("*", phase="simplify")
def drop_empty_inputs(node: Node, op: Builder) -> Replacement:
    """Drops optional inputs that stand last and have no name. The parser counts them, and then fails to read them.

    Conv(x, w, "")   →   Conv(x, w)
    """
    return op.copy(node, node.inputs[:-1]) if ends_in_empty_input(node) and not node.domain else None


@rule("Trilu", "Selu", "Conv", *sorted(QUANTIZERS | RECURRENT), only_if_rejected=True)
def state_defaults(node: Node, op: Builder) -> Replacement:
    """Writes out the attributes whose defaults the parser lacks or has wrong.

    Left to itself, it takes the lower triangle in Trilu, rounds the constants of Selu, and quantises along axis 0. It
    needs the `kernel_shape` of a Conv whose weights are computed or quantised, and the `hidden_size` of an RNN.

        Trilu(x)   →   Trilu<upper=1>(x)
    """
    missing = {name: value for name, value in _defaults(node).items() if name not in node.attrs}
    return op.copy(node, node.inputs, **missing) if missing else None


def _defaults(node: Node) -> dict[str, object]:
    if node.op == "Conv":
        kernel = list(node.inputs[1].shape[2:])
        is_fixed = all(isinstance(size, int) for size in kernel)
        return {"kernel_shape": kernel} if is_fixed and lacks_kernel_shape(node) else {}
    if node.op in RECURRENT:
        hidden = node.inputs[2].shape[-1]
        return {"hidden_size": hidden} if isinstance(hidden, int) else {}
    if node.op in QUANTIZERS:
        return {"axis": 1} if lacks_channel_axis(node) else {}
    return {"upper": 1} if node.op == "Trilu" else dict(SELU_DEFAULTS)
