"""The fixed graph in each precision, with casts and Q/DQ written in, and the check that it stays accurate."""

from .check import check_precision
from .emulate import runnable_graph
from .judge import OutputJudge, Verdict
from .trace import LayerError
from .write import PrecisionResult, write_precision

__all__ = [
    "LayerError",
    "OutputJudge",
    "PrecisionResult",
    "Verdict",
    "check_precision",
    "runnable_graph",
    "write_precision",
]
