"""Finds whether an image's sides can vary, and by what step."""

from __future__ import annotations

from collections.abc import Collection

import torch

from .findings import Entry
from .trial import Trial

_STEPS = (1, 2, 4, 8, 16, 32, 64, 128)


def with_varying_sides(inputs: dict[str, Entry], given: Collection[str], trial: Trial) -> dict[str, Entry]:
    """For the images whose sizes were guessed. A step must also keep the model on one path through its code."""
    images = [name for name, entry in inputs.items() if name not in given and len(entry["shape"]) == 4]
    sizes = {tuple(inputs[name]["shape"][2:]) for name in images}
    if len(sizes) != 1 or trial.hints.side_step == 0 or trial.run(inputs):
        return inputs
    (height, width), path = sizes.pop(), trial.operations
    varying = inputs | {
        name: {**inputs[name], "shape": [*inputs[name]["shape"][:2], "height", "width"]} for name in images
    }

    def takes(*sides: tuple[int, int]) -> bool:
        return all(trial.run(varying, height=h, width=w) is None and trial.operations == path for h, w in sides)

    for step in _steps(trial):
        if height % step or width % step or step >= min(height, width):
            continue
        if takes((height + step, width - step), (height - step, width + step), (height + 2 * step, width + 3 * step)):
            half = (max(height // 2 // step, 1) * step, max(width // 2 // step, 1) * step)
            least = next((each for each in (half, (height - step, width - step)) if takes(each)), (height, width))
            twice = takes((2 * height, least[1]), (least[0], 2 * width))
            for name, low, usual in zip(("height", "width"), least, (height, width), strict=True):
                trial.ranges[name] = {
                    "min": low,
                    "opt": usual,
                    "max": 2 * usual if twice else usual + step,
                    "step": step,
                }
            return varying
    return inputs


def _steps(trial: Trial) -> list[int]:
    """A model that cuts patches may need whole ones."""
    if trial.hints.side_step:
        return [trial.hints.side_step]
    return sorted({*_STEPS, *(each.stride[0] for each in trial.model.modules() if isinstance(each, torch.nn.Conv2d))})
