"""Looks at a model that has no config yet, and works out what the config should say."""

from .findings import USUAL_RANGES, Findings
from .from_checkpoint import load_as_trained
from .from_file import onnx_inputs, program_inputs
from .from_signature import find_inputs
from .meanings import with_lengths

__all__ = [
    "USUAL_RANGES",
    "Findings",
    "find_inputs",
    "load_as_trained",
    "onnx_inputs",
    "program_inputs",
    "with_lengths",
]
