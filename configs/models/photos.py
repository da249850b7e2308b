"""Real photographs for calibration: seeded crops of those that scikit-image ships."""

import random
from importlib.resources import files

import numpy as np
import torch
from PIL import Image

PHOTOS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "rocket.jpg",
    "motorcycle_left.png",
    "camera.png",
    "coins.png",
    "hubble_deep_field.jpg",
)
IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


def _crop(name: str, height: int, width: int, seed: int) -> torch.Tensor:
    photo = Image.open(files("skimage.data") / name).convert("RGB")
    chance = random.Random(seed)
    zoom = chance.uniform(0.5, 0.99) * min(photo.height / height, photo.width / width)
    left, top = chance.uniform(0, photo.width - zoom * width), chance.uniform(0, photo.height - zoom * height)
    box = (left, top, left + zoom * width, top + zoom * height)
    pixels = np.array(photo.resize((width, height), Image.Resampling.BICUBIC, box))
    return torch.from_numpy(pixels).permute(2, 0, 1) / 255


def crops(batches: int, batch: int, size: int, normalise: bool = False):
    """Yields [batch, 3, size, size], from 0 to 1 unless normalised as for ImageNet."""
    for first in range(0, batches * batch, batch):
        images = torch.stack([_crop(PHOTOS[n % len(PHOTOS)], size, size, n) for n in range(first, first + batch)])
        yield (images - IMAGENET_MEAN) / IMAGENET_STD if normalise else images


def stereo_pairs(count: int, height: int, width: int):
    """Yields the same crop of both views of the Middlebury motorcycle, from 0 to 1."""
    for seed in range(count):
        yield {side: _crop(f"motorcycle_{side}.png", height, width, seed)[None] for side in ("left", "right")}


def frames(count: int, height: int, width: int):
    """Yields batches of four, [4, height, width, 3] in uint8 and BGR, as OpenCV decodes video."""
    for first in range(0, count, 4):
        images = torch.stack([_crop(PHOTOS[n % len(PHOTOS)], height, width, n) for n in range(first, first + 4)])
        yield (images * 255).round().byte().flip(1).permute(0, 2, 3, 1)
