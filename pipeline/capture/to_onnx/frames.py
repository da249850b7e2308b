"""`preprocess` for a model that is already ONNX."""

from __future__ import annotations

import numpy as np
import onnx_ir as ir

from ...config import Config
from ...config.preprocess_section import Preprocessing
from ...graph.spatial.emitter import Emitter, Term
from .added_nodes import emitter_into, source_metadata


def prepend_preprocessing(graph: ir.Graph, config: Config) -> None:
    """The graph's inputs are in the config's order. The caller names the interface again."""
    for index, spec in enumerate(config.profile.inputs):
        if steps := config.preprocess.get(spec.name):
            own, frame, nodes = graph.inputs[index], ir.val(spec.name, _element(spec.dtype)), list[ir.Node]()
            g = emitter_into(nodes.append, source_metadata(config.where("preprocess", spec.name)))
            made = _preprocessed(g, g.term(frame), steps).value
            made.dtype = own.dtype
            graph.insert_before(graph[0], nodes)
            own.replace_all_uses_with(made)
            graph.inputs[index] = frame


def _element(dtype: str) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(dtype))


def _preprocessed(g: Emitter, frame: Term, steps: Preprocessing) -> Term:
    x = g.Cast(frame, to=ir.DataType.FLOAT)
    if steps.axes:
        x = g.Transpose(x, perm=list(steps.axes))
    if steps.colours:
        x = g.Gather(x, list(steps.colours), axis=steps.channel_axis)
    x = x * steps.scale
    if steps.settings.mean:
        x = x - np.array(steps.settings.mean, np.float32).reshape(steps.channel_shape)
    if steps.settings.std:
        x = x / np.array(steps.settings.std, np.float32).reshape(steps.channel_shape)
    return g.Cast(x, to=_element(steps.own.dtype))
