"""What a loaded engine knows of its state between calls. The values stay with the session, on the GPU."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..config.profile import Profile, Sizes
from ..errors import Diagnostic, InputError
from ..graph.arrays import Feed
from ..store.manifest import Manifest
from . import arguments
from .profiles import Shape

_RESET = "call `reset()` to start again"


def first_values(folder: Path, manifest: Manifest) -> Feed:
    """For each input of the state, an array that broadcasts to its shape."""
    dtypes = {spec.name: spec.dtype for spec in manifest.profile.inputs}
    values = {p.input: np.asarray(p.first, dtypes[p.input]) for p in manifest.state if p.first is not None}
    if stored := [pair.input for pair in manifest.state if pair.first is None]:
        with np.load(manifest.intact(folder, manifest.state_file), allow_pickle=False) as archive:
            # The view restores bfloat16, which the .npy format holds as raw bytes.
            arrays = {name: archive[name] for name in stored}
        values |= {name: a.view(dtypes[name]) if a.dtype.kind == "V" else a for name, a in arrays.items()}
    return values


class State:
    def __init__(self, profile: Profile, first: Feed) -> None:
        self._profile, self._first = profile, first
        self.reset()

    def reset(self) -> None:
        self._shapes: dict[str, Shape] = {}
        self._is_lost = False

    def sizes(self, given: Mapping[str, Shape]) -> Sizes:
        """Of a call with inputs of these shapes. A dimension that nothing gives yet is at its smallest."""
        if self._is_lost:
            raise InputError(Diagnostic("the last call did not finish, so the state is lost", help=_RESET))
        kept = {name: shape for name, shape in self._shapes.items() if name not in given}
        try:
            return self._sizes_of({**kept, **given})
        except InputError as error:
            reason = error.diagnostics[0]
        self._sizes_of(given)  # A call that is wrong by itself is told so.
        message = f"this call does not fit the state that earlier calls left: {reason.message}"
        raise InputError(Diagnostic(message, help="; or, ".join(filter(None, [_RESET, reason.help]))))

    def _sizes_of(self, shapes: Mapping[str, Shape]) -> Sizes:
        specs = {spec.name: spec for spec in self._profile.inputs}
        return arguments.sizes_of(replace(self._profile, inputs=tuple(specs[name] for name in shapes)), shapes)

    def to_start(self, sizes: Sizes) -> Feed:
        """The first values, or nothing once a call has been made."""
        if self._shapes or not self._first:
            return {}
        shapes = self._profile.shapes_at(sizes)
        return {name: np.broadcast_to(value, shapes[name]) for name, value in self._first.items()}

    @contextmanager
    def advancing(self) -> Iterator[dict[str, Shape]]:
        """Round one call, which enters the new shapes. If it is cut short, some tensors may be a call ahead."""
        self._is_lost = bool(self._first)
        yield self._shapes
        self._is_lost = False
