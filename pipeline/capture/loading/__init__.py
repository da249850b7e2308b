"""Makes the model that a config describes: on the CPU, in eval mode, with its weights."""

from .model import LoadedModel, chosen_part, load_model
from .no_gpu import without_gpu

__all__ = ["LoadedModel", "chosen_part", "load_model", "without_gpu"]
