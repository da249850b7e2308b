"""The `triton` section."""

from __future__ import annotations

from pydantic import Field

from .base import Section


class TritonSettings(Section):
    """How `package --triton` has the engine served."""

    version: int = Field(1, ge=1)
    """The model's version in the repository."""
