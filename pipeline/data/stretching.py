"""Real images at other sizes than `data` has."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from ..graph.arrays import Feed


def stretched(batch: Feed, shapes: Mapping[str, tuple[int, ...]]) -> Feed:
    """Each input of three axes or more takes the nearest pixels for its shape. The first axis stays as it is."""
    images = {name: array for name, array in batch.items() if array.ndim > 2 and array.size}
    for name, array in images.items():
        for axis, size in enumerate(shapes[name][1:], 1):
            images[name] = images[name].take(np.arange(size) * array.shape[axis] // max(size, 1), axis)
    return batch | images
