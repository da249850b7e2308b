"""Batches from image files."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..config import Config
from ..config.data_section import ANY_INPUT
from ..config.files import image_files
from ..config.profile import Profile
from ..graph.arrays import Feed
from .fitting import BadData, calls, row_slices
from .pairing import paired
from .preprocessing import ImageReader


def image_batches(config: Config) -> Iterator[Feed]:
    assert config.data
    profile = config.profile
    files = _by_input(image_files(config), profile)
    readers = [ImageReader.of(spec, profile, config.data, config.preprocess.get(spec.name)) for spec in profile.inputs]
    first = profile.inputs[0]
    # A model with state takes the frames of one clip after another.
    order = list(range(len(files[first.name]))) if config.state else _across_folders(files[first.name])
    batch_axis = first.shape[0] if readers[0].is_batched else 1
    for rows in row_slices(len(order), batch_axis, profile, "the folder of images"):
        samples = [{r.spec.name: r.read(files[r.spec.name][index]) for r in readers} for index in order[rows]]
        # Images that keep their own proportions cannot share a batch.
        for _, alike in itertools.groupby(samples, lambda sample: [array.shape for array in sample.values()]):
            group = list(alike)
            stacked = {name: np.stack([sample[name] for sample in group]) for name in files}
            yield from calls(stacked, profile, f"the batch with {files[first.name][order[rows.start]].name}")


def _by_input(files: dict[str, list[Path]], profile: Profile) -> dict[str, list[Path]]:
    names = [spec.name for spec in profile.inputs]
    if list(files) == [ANY_INPUT] and len(names) == 1:
        return {names[0]: files[ANY_INPUT]}
    if files.keys() != set(names):
        example = ", ".join(f"{name}: FOLDER" for name in names)
        advice = f"write `images: {{{example}}}`; where an input is no image, use .npz files or a `factory`"
        raise BadData(f"`data` must give images for each of the inputs {', '.join(names)}", advice)
    return paired({name: files[name] for name in names})


def _across_folders(paths: list[Path]) -> list[int]:
    """One image from each folder in turn: with a folder for each class, the first few would else be all alike."""
    seen: Counter[Path] = Counter()
    turns = []
    for path in paths:
        seen[path.parent] += 1
        turns.append(seen[path.parent])
    return sorted(range(len(paths)), key=turns.__getitem__)
