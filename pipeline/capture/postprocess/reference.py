"""The suppression as a plain loop, which the graph's is held against."""

from __future__ import annotations

import numpy as np

from ...config.postprocess_section import BOXES, COUNT, EXTRAS, LABELS, SCORES, BoxFormat, NmsSettings
from ...graph.arrays import Array, Feed
from .head import Head


def detections_in(outputs: Feed, head: Head, settings: NmsSettings) -> Feed:
    with np.errstate(all="ignore"):
        classes = head.scores.of(outputs) * (head.objectness.of(outputs) if head.objectness else 1)
        boxes = _corners(head.boxes.of(outputs), head.box_format)
        rows = {BOXES: boxes, SCORES: classes.max(2), LABELS: classes.argmax(2).astype(np.int64)}
        kept = [_kept(*image, settings) for image in zip(boxes, rows[SCORES], rows[LABELS], strict=True)]

    def padded(values: Array) -> Array:
        result = np.zeros((len(values), settings.max_detections, *values.shape[2:]), values.dtype)
        for image, anchors in enumerate(kept):
            result[image, : len(anchors)] = values[image, anchors]
        return result

    found = {name: padded(values) for name, values in rows.items()}
    found[COUNT] = np.array(list(map(len, kept)), np.int64)
    return found | ({EXTRAS: padded(head.extras.of(outputs))} if head.extras else {})


def _corners(boxes: Array, form: BoxFormat) -> Array:
    first, second = boxes[..., :2], boxes[..., 2:]
    if form == "cxcywh":
        return np.concatenate([first - second / 2, first + second / 2], axis=-1)
    return np.concatenate([first, first + second], axis=-1) if form == "xywh" else boxes


def _kept(boxes: Array, scores: Array, labels: Array, settings: NmsSettings) -> list[int]:
    """The anchors of one image that are detections, best first, and equal ones in their order."""
    waiting = np.flatnonzero(scores > np.float32(settings.score))
    waiting = waiting[np.argsort(-scores[waiting], kind="stable")][: settings.candidates]
    low, high = boxes[:, :2].astype(np.float64), boxes[:, 2:].astype(np.float64)
    areas = (high - low).clip(min=0).prod(1)
    kept: list[int] = []
    while len(waiting) and len(kept) < settings.max_detections:
        best, waiting = int(waiting[0]), waiting[1:]
        kept.append(best)
        shared = (np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])).clip(min=0).prod(1)
        overlaps = shared > settings.iou * (areas[best] + areas[waiting] - shared)
        waiting = waiting[~(overlaps & (labels[waiting] == labels[best]))]
    return kept
