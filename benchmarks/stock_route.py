"""What a user gets with no help: `torch.onnx.export`, TensorRT's builder, and a comparison with PyTorch."""

from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.checks.probe_sizes import probe_sizes
from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.config.profile import CORNERS, Profile, describe

_SEED = 1234
"""Not the one that pth2trt's own checks use."""


def export_stock(module: torch.nn.Module, profile: Profile, dynamo: bool, path: Path) -> None:
    example = tuple(map(torch.tensor, random_feed(profile, profile.corner("opt")).values()))
    axes = {spec.name: {i: d for i, d in enumerate(spec.shape) if isinstance(d, str)} for spec in profile.inputs}
    dynamic = {"dynamic_shapes": tuple(a or None for a in axes.values())} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(module, example, path, dynamo=dynamo, input_names=list(axes), verbose=False, **dynamic)


def builds(graph: Path, profile: Profile) -> bool:
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, settings = builder.create_network(0), builder.create_builder_config()
    parser, ranges = trt.OnnxParser(network, logger), builder.create_optimization_profile()
    if not parser.parse_from_file(str(graph)):
        return False
    for tensor in map(network.get_input, range(network.num_inputs)):
        if -1 in tuple(tensor.shape):
            ranges.set_shape(tensor.name, *(profile.shapes_at(profile.corner(each))[tensor.name] for each in CORNERS))
    settings.add_optimization_profile(ranges)
    return builder.build_serialized_network(network, settings) is not None


def first_difference(graph: Path, module: torch.nn.Module, profile: Profile) -> str | None:
    """An opinion that owes nothing to the product's comparator."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"])
    for seed, sizes in enumerate(probe_sizes(profile, 4, _SEED), _SEED):
        feed = random_feed(profile, sizes, seed)
        with torch.no_grad():
            wanted = [output.numpy() for output in tree_leaves(module(*map(torch.tensor, feed.values())))]
        try:
            given = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})
        except Exception:  # ONNX Runtime's errors share no narrower class
            return f"does not run at {describe(sizes)}"
        if len(given) != len(wanted) or not all(map(_agree, given, wanted)):
            return f"differs at {describe(sizes)}"
    return None


def _agree(got: np.ndarray, want: np.ndarray) -> bool:
    if got.shape != want.shape or want.dtype.kind != "f":
        return np.array_equal(got, want)
    peak = np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, rtol=1e-3, atol=1e-4 * peak, equal_nan=True)
