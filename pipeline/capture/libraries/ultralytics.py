"""Ultralytics' YOLO."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import torch

from .hints import Detector, Hints, UsualCall, comes_from


def network_of(model: torch.nn.Module) -> torch.nn.Module:
    """Calling a `YOLO` runs a predictor, which reads files and returns Python objects."""
    return model.get_submodule("model") if comes_from(model, "ultralytics", "Model") else model


def detector_in(model: torch.nn.Module) -> Detector | None:
    heads = [module for module in model.modules() if comes_from(module, "ultralytics", "Detect")]
    if len(heads) != 1:
        return None
    head: Any = heads[0]
    obstacle = _obstacle(comes_from(head, "ultralytics", "OBB"), getattr(head, "end2end", False))
    return Detector(head.nc, obstacle, _for_inference if comes_from(model, "ultralytics", "BaseModel") else None)


def detector_in_onnx(metadata: Mapping[str, str]) -> Detector | None:
    if metadata.get("author") != "Ultralytics":
        return None
    has_nms = metadata.get("end2end") == "True" or "'nms': True" in metadata.get("args", "")
    classes = len(re.findall(r"[{,] ?\d+: ['\"]", metadata.get("names", "")))
    return Detector(classes or None, _obstacle(metadata.get("task") == "obb", has_nms))


def _obstacle(is_rotated: bool, is_end_to_end: bool) -> str:
    if is_rotated:
        return "its boxes are rotated"
    return "it picks its own detections, and needs no suppression" if is_end_to_end else ""


def _for_inference(paths: list[str]) -> dict[str, str]:
    """A segmenter's prototypes come with the anchors, or in earlier releases last, after the feature maps."""
    anchors, *others = paths
    prototypes = next((path for path in ("0.1", "1.2" if "1.0.0" in others else "1") if path in others), None)
    return {anchors: "anchors"} | ({prototypes: "prototypes"} if prototypes else {})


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
    detector, classifies = detector_in(module), comes_from(module, "ultralytics", "ClassificationModel")
    return Hints(
        image_side=side,
        side_step=None if classifies else int(max(getattr(module, "stride", [32]))),
        image_reading={"resize": side, "crop": side} if classifies else {"letterbox": 114},
        pixel_statistics=([0, 0, 0], [1, 1, 1]),
        postprocess={"nms": {"format": "yolo"}} if detector and not detector.obstacle else {},
        only_first_result=is_whole_model and not has_masks and not getattr(module.model[-1], "export", False),
    )


def usual_call(module: Any, arguments: dict[str, Any]) -> UsualCall | None:
    """Its predictor passes every switch, also those that are off."""
    if not comes_from(module, "ultralytics", "BaseModel"):
        return None
    return UsualCall({name: value for name, value in arguments.items() if value is not False})
