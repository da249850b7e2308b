"""As the released docs/extending.md wrote it."""

from pth2trt import Decline, rule


@rule("acme::Swish")
def swish(node, op):
    """Writes Swish in standard operators."""
    x = node.inputs[0]
    if x.dtype.kind != "f":
        raise Decline(f"it takes floats, and this is {x.dtype}", help="cast the input to float")
    return op.Mul(x, op.Sigmoid(op.Mul(x, node.attrs.get("beta", 1.0))))
