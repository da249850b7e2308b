"""The suppression as ONNX nodes. They are those of opset 11, since an ONNX file keeps its own until `fix`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from ...config.postprocess_section import BOXES, COUNT, EXTRAS, LABELS, SCORES, NmsSettings
from ...graph.spatial.emitter import Emitter, Term
from .head import Columns, Head

OLDEST_OPSET = 11
_AXES_ARE_AN_INPUT_FROM = {"ReduceSum": 13, "ReduceMax": 18, "ReduceMin": 18}
_LEAST_SCORE = 1e-30
"""The checks try other orders of equal values by adding noise to them, which must not make a score of a zero."""


@dataclass(frozen=True)
class Suppression:
    g: Emitter
    opset: int
    head: Head
    settings: NmsSettings

    def detections(self, outputs: Mapping[str, ir.Value]) -> dict[str, Term]:
        """An anchor that does not count has the score 0 throughout, which is below every one that does."""
        g, head, settings = self.g, self.head, self.settings
        classes = self._read(outputs, head.scores)
        if head.objectness:
            classes = classes * self._read(outputs, head.objectness)
        labels = g.ArgMax(classes, axis=2, keepdims=1)
        scores = g.Reshape(g.GatherElements(classes, labels, axis=2), [0, 0])
        scores = g.Where(scores > settings.score, scores, 0.0)
        rows = {BOXES: self._corners(self._read(outputs, head.boxes)), LABELS: labels}
        if head.extras:
            rows[EXTRAS] = self._read(outputs, head.extras)
        if settings.candidates:
            scores, rows = self._best(scores, rows, settings.candidates)
        scores, rows = self._best(self._survivors(scores, rows), rows, settings.max_detections)
        count = self._reduce("ReduceSum", g.Cast(scores > 0.0, to=ir.DataType.INT32), [1], keepdims=0)
        found = {BOXES: rows[BOXES], SCORES: scores, LABELS: g.Reshape(rows[LABELS], [0, 0]), COUNT: g.whole(count)}
        return found | ({EXTRAS: rows[EXTRAS]} if head.extras else {})

    def _read(self, outputs: Mapping[str, ir.Value], columns: Columns) -> Term:
        g = self.g
        x = g.Cast(g.term(outputs[columns.output]), to=ir.DataType.FLOAT)
        if columns.transposed:
            return g.Transpose(g.Slice(x, [columns.start], [columns.stop], [1]), perm=[0, 2, 1])
        return g.Slice(g.Reshape(x, [0, 0, columns.width]), [columns.start], [columns.stop], [2])

    def _halves(self, boxes: Term) -> tuple[Term, Term]:
        return self.g.Slice(boxes, [0], [2], [2]), self.g.Slice(boxes, [2], [4], [2])

    def _corners(self, boxes: Term) -> Term:
        if self.head.box_format == "xyxy":
            return boxes
        place, size = self._halves(boxes)
        if self.head.box_format == "xywh":
            return self.g.Concat(place, place + size, axis=2)
        return self.g.Concat(place - size * 0.5, place + size * 0.5, axis=2)

    def _best(self, scores: Term, rows: Mapping[str, Term], count: int) -> tuple[Term, dict[str, Term]]:
        """So many anchors of each image, best first. Where there are fewer, the rest are zeros."""
        g = self.g
        best = g.TopK(g.Pad(scores, [0, 0, 0, count]), [count], axis=1)
        counts = g.Reshape(best, [0, 0, 1]) > _LEAST_SCORE
        places = g.Where(counts, g.Reshape(g.term(best.value.producer().outputs[1]), [0, 0, 1]), 0)
        widths = {BOXES: 4, LABELS: 1, EXTRAS: self.head.extras.count if self.head.extras else 0}
        taken = {name: g.GatherElements(x, g.Expand(places, [1, 1, widths[name]]), axis=1) for name, x in rows.items()}
        taken = {name: g.Where(counts, x, 0 if name == LABELS else 0.0) for name, x in taken.items()}
        return g.Where(best > _LEAST_SCORE, best, 0.0), taken

    def _survivors(self, scores: Term, rows: Mapping[str, Term]) -> Term:
        """The scores, with zeros for the anchors that are suppressed."""
        g, settings = self.g, self.settings
        # ONNX would swap inverted corners back. Collapsed instead, such a box overlaps nothing.
        low, high = self._halves(g.Where(g.Reshape(scores, [0, 0, 1]) > 0.0, rows[BOXES], 0.0))
        boxes = self._apart(g.Concat(low, g.Max(low, high), axis=2), rows[LABELS])
        listed = g.Transpose(g.Reshape(scores, [0, 0, 1]), perm=[0, 2, 1])
        kept = g.NonMaxSuppression(boxes, listed, [settings.max_detections], [settings.iou], [0.0])
        survivors = g.ScatterND(g.Expand(0.0, g.Shape(listed)), kept, g.GatherND(listed, kept))
        return g.Reshape(survivors, g.Shape(scores))

    def _apart(self, boxes: Term, labels: Term) -> Term:
        """Moves each class to a cell of its own. A square of cells round 0 keeps more of a box's digits than a row."""
        g, classes = self.g, self.head.scores.count
        if classes == 1:
            return boxes
        side = math.ceil(math.sqrt(classes))
        cells = np.stack(np.divmod(np.arange(classes), side) * 2, axis=1) - side // 2
        span = self._reduce("ReduceMax", boxes, [1, 2]) - self._reduce("ReduceMin", boxes, [1, 2])
        return boxes + g.Gather((cells * 1.01).astype(np.float32), g.Reshape(labels, [0, 0])) * span

    def _reduce(self, operator: str, x: Term, axes: list[int], keepdims: int = 1) -> Term:
        reduce = getattr(self.g, operator)
        takes_input = self.opset >= _AXES_ARE_AN_INPUT_FROM[operator]
        reduced: Term = reduce(x, axes, keepdims=keepdims) if takes_input else reduce(x, axes=axes, keepdims=keepdims)
        return reduced
