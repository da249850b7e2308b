"""Cuts a part out of a graph, to build for the GPU or to run on the CPU."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from ...config import Config
from ...config.build_section import Tuning
from ...config.profile import CORNERS, Dim, Profile, Sizes, TensorSpec
from ...graph.arrays import BF16, Array, Feed
from ...graph.cpu_runner import GraphRunner
from ...graph.emulation import emulate_half_types
from ...graph.files import Document, without_weights
from ...graph.floats import FP16, FP32
from ...graph.ir import Shape
from ...graph.passes import copy_document, cut
from ...graph.protos import onnx_type
from ...graph.shapes import declare_inputs, refresh
from ..profiles import all_profiles


@dataclass(frozen=True)
class Part:
    document: Document
    config: Config
    """Its profiles hold the tensors at which the part was cut off."""
    feed: Feed


def run_on_cpu(document: Document, given: Feed, wanted: Iterable[str]) -> Feed:
    """`given` holds the graph's inputs, and any other tensors that are to be taken as they are."""
    values = {name: widened(array) for name, array in given.items()}
    values |= {value.name: widened(value.array) for value in document.graph.outputs if value.is_constant}
    wanted = list(wanted)
    if missing := [name for name in wanted if name not in values]:
        part = cut(document, given, missing)
        emulate_half_types(part.graph, fp32_io=True)
        model, weights = without_weights(part)
        # TensorRT returns float64 as float32.
        feed = {value.name: values[value.name].astype(value.dtype, copy=False) for value in part.graph.inputs}
        values |= GraphRunner(model.SerializeToString(), weights).run(feed)
    return {name: values[name] for name in wanted}


def widened(array: Array) -> Array:
    return array.astype(FP32) if array.dtype in (FP16, BF16) else array


class Cutter:
    """Makes parts whose sizes vary as they do in the whole, since TensorRT chooses other kernels for fixed ones."""

    def __init__(self, document: Document, config: Config, feed: Feed, profile: int) -> None:
        self._document, self._config, self._feed, self._profile = document, config, feed, profile
        self._shapes = [
            [_shapes_at(document, each, each.bounds(corner)) for corner in CORNERS]
            for each in all_profiles(config.profile, config.build.profiles)
        ]

    def part(self, inputs: Sequence[str], outputs: Sequence[str]) -> Part:
        document, feed = cut(self._document, inputs, outputs), run_on_cpu(self._document, self._feed, inputs)
        profile, build = self._config.profile, self._config.build
        specs, dims, tunings = list(profile.inputs), dict(profile.dims), [dict(each) for each in build.profiles]
        for value in document.graph.inputs:
            if value.name in self._feed:
                continue
            array, shape = feed[value.name], list[int | str]()
            for axis, size in enumerate(array.shape):
                whole, *narrower = self._ranges(value.name, axis, size)
                shape.append(size if whole.min == whole.max else f"cut_{len(dims)}")
                if isinstance(name := shape[-1], str):
                    dims[name] = whole
                    for tuning, dim in zip(tunings, narrower, strict=True):
                        tuning[name] = Tuning(min=dim.min, opt=dim.opt, max=dim.max)
            # TensorRT needs the bounds of integers that become sizes.
            bounds = (int(array.min()), int(array.max())) if array.size and array.dtype.kind == "i" else None
            specs.append(TensorSpec(value.name, tuple(shape), value.dtype.name, bounds))
            value.declared = helper.make_tensor_type_proto(onnx_type(value.dtype), shape)
        profile = Profile(tuple(specs), dims, profile.constraints)
        config = replace(self._config, profile=profile, build=build.model_copy(update={"profiles": tuple(tunings)}))
        typed = {value.name: np.asarray(feed[value.name], value.dtype) for value in document.graph.inputs}
        return Part(document, config, typed)

    def _ranges(self, name: str, axis: int, actual: int) -> list[Dim]:
        """In each profile. A size that depends on the data is taken as it came."""
        ranges = []
        for index, corners in enumerate(self._shapes):
            sizes = [_size(shapes, name, axis, actual) for shapes in corners]
            spanned = [*sizes, actual] if index == self._profile else sizes
            ranges.append(Dim(min(spanned), sizes[1], max(spanned)))
        whole = Dim(min(dim.min for dim in ranges), ranges[0].opt, max(dim.max for dim in ranges))
        return [whole, *ranges[1:]]


def _size(shapes: Mapping[str, Shape | None], name: str, axis: int, otherwise: int) -> int:
    size = shape[axis] if (shape := shapes[name]) else None
    return size if isinstance(size, int) and size >= 0 else otherwise


def _shapes_at(document: Document, profile: Profile, sizes: Sizes) -> dict[str, Shape | None]:
    graph = copy_document(document).graph
    declare_inputs(graph, Profile(profile.inputs, {name: Dim(size, size, size) for name, size in sizes.items()}))
    for node in graph.nodes:
        refresh(node, forget=True)
    return {value.name: value.facts.shape for node in graph.nodes for value in node.outputs}
