"""Complex numbers as pairs of real tensors."""

from ....lowering import Lowering
from .rewrite import as_real_pairs

COMPLEX = Lowering(
    "complex-pairs",
    """Complex tensors, wherever they come from: parameters, buffers, attributes, Python scalars, polar or a transform.

    TensorRT has no complex type, and PyTorch's exporter translates few operators on one. Each complex value becomes
    two real tensors, and each operator the real arithmetic that it stands for; operators that are not listed go
    through PyTorch's decompositions first. A complex output of the model is a real one with a last axis of two, as
    `torch.view_as_real` gives it.
    """,
    rewrite=as_real_pairs,
)
