"""The `postprocess` section."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator

from .base import Section

DETECTIONS = BOXES, SCORES, LABELS, COUNT = ("boxes", "scores", "labels", "count")
EXTRAS = "extras"
"""The output of the columns that follow the classes: mask coefficients, or keypoints."""

Format = Literal["yolo", "yolo-transposed", "yolov5", "boxes-scores"]
BoxFormat = Literal["cxcywh", "xyxy", "xywh"]
FORMAT_ALIASES = {
    **dict.fromkeys(("yolov8", "yolov9", "yolo11", "yolov11", "ultralytics"), "yolo"),
    **dict.fromkeys(("yolox", "yolov6", "yolov7"), "yolov5"),
}


def _format_named(value: Any) -> Any:
    return FORMAT_ALIASES.get(re.sub(r"[-_ ]", "", value.lower()), value) if isinstance(value, str) else value


class NmsSettings(Section):
    """Non-maximum suppression of a detector's anchors, for each image and each class."""

    format: Annotated[Format, BeforeValidator(_format_named)] = "yolo"
    """How the model lays out its boxes and class scores. `yolox`, `yolov6` and `yolov7` stand for `yolov5`."""
    box_format: BoxFormat | None = None
    """The four numbers of a box, in torchvision's words. The default is `xyxy` for `boxes-scores`, else `cxcywh`."""
    classes: int | None = Field(None, ge=1)
    """The number of class scores, where further columns follow them. An Ultralytics model states its own."""
    score: float = Field(0.25, ge=0, lt=1)
    """An anchor counts when the score of its best class is above this."""
    iou: float = Field(0.45, ge=0, le=1)
    """A box is dropped when it overlaps a better one of its class by more than this."""
    max_detections: int = Field(100, ge=1, le=1 << 16)
    """The rows of the outputs, for each image."""
    candidates: int | None = Field(None, ge=1, le=1 << 24)
    """Suppress only among this many best anchors, which is faster. By default all of them count."""

    @model_validator(mode="after")
    def _can_fill_its_rows(self) -> NmsSettings:
        if self.candidates and self.candidates < self.max_detections:
            raise ValueError(f"has fewer `candidates` than its `max_detections` of {self.max_detections}")
        return self


class PostprocessSettings(Section):
    """What the engine does with the model's outputs."""

    nms: NmsSettings
    """Gives `boxes`, `scores`, `labels` and `count` in place of a detector's anchors."""
