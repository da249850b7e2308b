"""The `fix` stage: rewrites an ONNX graph into one that TensorRT accepts and runs well."""

from .blockers import mend_rejected, rejections
from .stage import Firing, FixResult, check_fix, fix_graph

__all__ = ["Firing", "FixResult", "check_fix", "fix_graph", "mend_rejected", "rejections"]
