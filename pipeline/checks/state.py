"""State as the checks carry it: from each call's outputs to the next call's inputs."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..config.profile import Profile, names_in
from ..graph.arrays import Array, Feed


@dataclass(frozen=True)
class CarriedState:
    pairs: dict[str, str]
    """Each input, with the output that feeds it."""
    first: Feed
    """The first values, which broadcast to their inputs' shapes. Any other is zero."""
    warm_up: int = 1
    """After so many calls, the state has the form that it keeps."""

    def first_values(self, profile: Profile, sizes: Mapping[str, int]) -> Feed:
        sizes = {**sizes, **{name: profile.dims[name].min for name in self.own_dims(profile)}}
        return {
            spec.name: np.broadcast_to(self.first.get(spec.name, 0), spec.shape_at(sizes)).astype(spec.dtype, order="C")
            for spec in profile.inputs
            if spec.name in self.pairs
        }

    def next_values(self, outputs: Mapping[str, Array]) -> Feed:
        return {name: outputs[output] for name, output in self.pairs.items()}

    def dims(self, profile: Profile) -> set[str]:
        """Those that the state's shapes use."""
        return _dims_of(profile, set(self.pairs))

    def own_dims(self, profile: Profile) -> set[str]:
        """Those that no other input sets, as a cache's length. Each starts at its min, and then follows the outputs.

        A mask over `past+new` positions sets neither.
        """
        others = [names_in(size) for spec in profile.inputs if spec.name not in self.pairs for size in spec.shape]
        return self.dims(profile).difference(*(names for names in others if len(names) == 1))

    def sizes_after(self, profile: Profile, sizes: Mapping[str, int], state: Feed) -> dict[str, int] | None:
        """These sizes, with the own dimensions as the state has them. None where it has outgrown the profile."""
        own = self.own_dims(profile)
        fitting = [s for s in profile.inputs if not any(own & names_in(size) for size in s.shape)]
        shapes = {spec.name: spec.shape_at(sizes) for spec in fitting} | {name: x.shape for name, x in state.items()}
        known = tuple(spec for spec in profile.inputs if spec.name in shapes)
        return replace(profile, inputs=known).sizes_of(shapes)


def _dims_of(profile: Profile, inputs: set[str]) -> set[str]:
    return {name for spec in profile.inputs if spec.name in inputs for size in spec.shape for name in names_in(size)}


def sizes_of_call(profile: Profile, feed: Mapping[str, Array]) -> dict[str, int] | None:
    """None where the state does not fit the other inputs, or has outgrown the profile."""
    return profile.sizes_of({name: array.shape for name, array in feed.items()})
