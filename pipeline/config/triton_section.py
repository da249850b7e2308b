"""The `triton` section."""

from __future__ import annotations

from pydantic import Field, model_validator

from .base import Section

_INT32, _INT64 = 2**31 - 1, 2**63 - 1


class TritonSettings(Section):
    """How `package --triton` has the engine served. A change needs no new build."""

    version: int = Field(1, ge=1, le=_INT64)
    """The model's version in the repository. A new one goes beside those that are there."""
    instances: int = Field(1, ge=1, le=_INT32)
    """How many calls run at once on each GPU."""
    dynamic_batching: bool | None = None
    """Whether Triton joins the requests of several clients into one batch. Unset, that is left to the server."""
    max_queue_delay_microseconds: int = Field(0, ge=0, le=_INT64)
    """How long a request may wait for others to join it."""
    warmup: bool = False
    """Run each instance at the `opt` sizes before the model is reported ready."""
    sequence_state: bool | None = None
    """Whether Triton keeps the model's state for each sequence, or its clients do. Unset, Triton does if it can."""
    max_candidate_sequences: int = Field(16, ge=1, le=_INT32)
    """How many sequences each instance keeps the state of. Further ones wait."""
    max_sequence_idle_microseconds: int | None = Field(None, ge=1, le=_INT64)
    """How long a sequence may pause before Triton drops its state. Triton's default is one second."""

    @model_validator(mode="after")
    def _waits_only_for_a_batch(self) -> TritonSettings:
        if self.max_queue_delay_microseconds and not self.dynamic_batching:
            raise ValueError("has `max_queue_delay_microseconds`, which applies only with `dynamic_batching: true`")
        return self
