"""Everything that is done with TensorRT besides choosing it: parsing, checking, running and timing an engine."""

from .profile_check import check_profile

__all__ = ["check_profile"]
