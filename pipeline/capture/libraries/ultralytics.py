"""Ultralytics' YOLO."""

from __future__ import annotations

from typing import Any

import torch

from .hints import Hints, UsualCall, comes_from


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
    side = side if isinstance(side, int) else usual
    head, classifies = module.model[-1], comes_from(module, "ultralytics", "ClassificationModel")
    suppresses = not (classifies or getattr(head, "end2end", False) or comes_from(head, "ultralytics", "OBB"))
    return Hints(
        image_side=side,
        side_step=None if classifies else int(max(getattr(module, "stride", [32]))),
        image_reading={"resize": side, "crop": side} if classifies else {"letterbox": 114},
        pixel_statistics=([0, 0, 0], [1, 1, 1]),
        postprocess={"nms": {"format": "yolo"}} if suppresses and comes_from(head, "ultralytics", "Detect") else {},
        only_first_result=is_whole_model and not has_masks and not getattr(module.model[-1], "export", False),
    )


def usual_call(module: Any, arguments: dict[str, Any]) -> UsualCall | None:
    """Its predictor passes every switch, also those that are off."""
    if not comes_from(module, "ultralytics", "BaseModel"):
        return None
    return UsualCall({name: value for name, value in arguments.items() if value is not False})
