"""Everything that is done with TensorRT besides choosing it: parsing, checking, running and timing an engine."""

from .engine_check import check_engine
from .profile_check import check_profile

__all__ = ["check_engine", "check_profile"]
