"""What the probes may cost, in memory and in work."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ...checks.probe_sizes import feed_bytes
from ...config import Config
from ...config.profile import Sizes

_CHEAP, _CHEAP_BATCH = 0.5, 2.5
"""In nominal seconds."""


@dataclass(frozen=True)
class Footprint:
    """What one call takes, in bytes."""

    largest_tensor: int
    all_tensors: int
    outputs: int


class Budget:
    def __init__(self, config: Config, measure: Callable[[], tuple[Sizes, float]]) -> None:
        """`measure` counts the work of one call, and says at which sizes."""
        self.bytes = self.bytes_left = int(config.verify.reference_megabytes * 2**20)
        self.seconds = config.verify.reference_seconds
        self._is_stated = "reference_seconds" in config.verify.model_fields_set
        self.footprint: Callable[[Sizes], Footprint] = self._inputs_alone
        self._profile, self._measure = config.profile, measure
        self._measured: tuple[Sizes, float] | None = None

    def affords(self, sizes: Sizes, paid_for: Iterable[Sizes]) -> bool:
        """No probe takes more than half of what is left."""
        needed = self.footprint(sizes)
        return (
            feed_bytes(self._profile, sizes) + needed.outputs <= self.bytes_left // 2
            and needed.largest_tensor <= self.bytes
            and self.work(sizes) <= (self.seconds - sum(map(self.work, paid_for))) / 2
        )

    def is_cheap(self, sizes: Sizes, for_rows: bool = False) -> bool:
        """Enough so for a probe that the evidence could do without. One who states a budget means it to be spent."""
        return self._is_stated or self.work(sizes) <= (_CHEAP_BATCH if for_rows else _CHEAP)

    def work(self, sizes: Sizes) -> float:
        """In nominal seconds. It is counted once, and taken to grow as the tensors do."""
        at, work = self._measured = self._measured or self._measure()
        return work * self.footprint(sizes).all_tensors / max(1, self.footprint(at).all_tensors)

    def _inputs_alone(self, sizes: Sizes) -> Footprint:
        size = feed_bytes(self._profile, sizes)
        return Footprint(size, size, 0)
