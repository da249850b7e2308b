"""Looks at a model that has no config yet, and works out what the config should say."""

from ..loading.model import SAVED_GRAPHS
from .findings import USUAL_RANGES, Findings
from .from_checkpoint import load_as_trained, stated_image_size
from .from_file import onnx_inputs, program_inputs
from .meanings import with_lengths
from .parts import guessed_part, record_example

__all__ = [
    "SAVED_GRAPHS",
    "USUAL_RANGES",
    "Findings",
    "guessed_part",
    "load_as_trained",
    "onnx_inputs",
    "program_inputs",
    "record_example",
    "stated_image_size",
    "with_lengths",
]
