"""Ultralytics' YOLO."""

from __future__ import annotations

from typing import Any

import torch

from .hints import Hints, comes_from


def network_of(model: torch.nn.Module) -> torch.nn.Module:
    """Calling a `YOLO` runs a predictor, which reads files and returns Python objects."""
    return model.get_submodule("model") if comes_from(model, "ultralytics", "Model") else model


def hints(module: Any, is_whole_model: bool) -> Hints | None:
    if not comes_from(module, "ultralytics", "BaseModel"):
        return None
    settings = getattr(module, "args", None) or {}
    side = (settings if isinstance(settings, dict) else vars(settings)).get("imgsz")
    side = max(side) if isinstance(side, (list, tuple)) else side
    usual = 224 if comes_from(module, "ultralytics", "ClassificationModel") else 640
    # Some releases return a segmenter's prototypes among the raw feature maps.
    has_masks = comes_from(module, "ultralytics", "SegmentationModel")
    return Hints(
        image_side=side if isinstance(side, int) else usual,
        pixel_range=(0, 1),
        only_first_result=is_whole_model and not has_masks and not getattr(module.model[-1], "export", False),
    )
