"""The analysis that all rules share: each tensor's type, symbolic shape and, if it is small, contents."""

from .analysis import refresh
from .inputs import declare_inputs

__all__ = ["declare_inputs", "refresh"]
