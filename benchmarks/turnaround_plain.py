"""The peer of turnaround.py: export with PyTorch's default exporter, build, and compare at opt.

usage: turnaround_plain.py prepare|convert FOLDER [int8]      (FOLDER holds a model as net.py)
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch

mode, folder, is_int8 = sys.argv[1], Path(sys.argv[2]), sys.argv[3:] == ["int8"]
sys.path.insert(0, str(folder))
import net  # noqa: E402

DIMS = getattr(net, "DIMS", {})
MIN, OPT, MAX = ({name: bounds[index] for name, bounds in DIMS.items()} for index in range(3))
SAMPLES = 32
generator = np.random.default_rng(0)


def shape_at(name, sizes):
    return [sizes.get(size, size) for size in net.INPUTS[name]["shape"]]


def feed_at(sizes):
    feed = {}
    for name, spec in net.INPUTS.items():
        dtype = np.dtype(spec.get("dtype", "float32"))
        if dtype.kind == "f":
            values = generator.uniform(*spec.get("range", (-1, 1)), shape_at(name, sizes))
        else:
            values = generator.integers(*spec.get("range", (0, 1)), shape_at(name, sizes), endpoint=True)
        feed[name] = np.asarray(values).astype(dtype)
    return feed


def prepare(model):
    """The checkpoint and the config that both sides start from."""
    torch.save(model.state_dict(), folder / "weights.pth")
    config = {
        "model": {"factory": "net.py:Model", **({"weights": "weights.pth"} if model.state_dict() else {})},
        "inputs": net.INPUTS,
        "dims": {name: dict(zip(("min", "opt", "max", "step"), bounds, strict=False)) for name, bounds in DIMS.items()},
    }
    if is_int8:
        np.savez(folder / "data.npz", **feed_at(OPT | {"batch": SAMPLES}))
        config |= {"data": "data.npz", "precision": "int8"}
    (folder / "model.yaml").write_text(json.dumps(config))


def export(model, path):
    axes = [{axis: size for axis, size in enumerate(s["shape"]) if size in DIMS} or None for s in net.INPUTS.values()]
    example = tuple(map(torch.from_numpy, feed_at(OPT).values()))
    torch.onnx.export(model, example, path, input_names=list(net.INPUTS), dynamic_shapes=tuple(axes), verbose=False)


def build(path):
    import tensorrt_rtx as trt

    logger = trt.Logger(trt.Logger.ERROR)
    builder = trt.Builder(logger)
    network, config = builder.create_network(0), builder.create_builder_config()
    parser, profile = trt.OnnxParser(network, logger), builder.create_optimization_profile()
    assert parser.parse_from_file(str(path))
    for tensor in (network.get_input(index) for index in range(network.num_inputs)):
        if -1 in tuple(tensor.shape):
            profile.set_shape(tensor.name, *(shape_at(tensor.name, sizes) for sizes in (MIN, OPT, MAX)))
    config.add_optimization_profile(profile)
    path.with_suffix(".engine").write_bytes(builder.build_serialized_network(network, config))


def compare(model, path):
    import onnxruntime
    from torch.utils._pytree import tree_leaves

    feed = feed_at(OPT)
    with torch.no_grad():
        wanted = [t for t in tree_leaves(model(*map(torch.from_numpy, feed.values()))) if torch.is_tensor(t)]
    for got, want in zip(onnxruntime.InferenceSession(path).run(None, feed), wanted, strict=True):
        np.testing.assert_allclose(got, want.numpy(), rtol=1e-3, atol=1e-4 * max(1e-2, np.abs(got).max(initial=0)))


def quantise(path):
    import onnxruntime
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def __init__(self):
            self.samples, self.starts = dict(np.load(folder / "data.npz")), iter(range(0, SAMPLES, 4))

        def get_next(self):
            start = next(self.starts, None)
            return None if start is None else {name: rows[start : start + 4] for name, rows in self.samples.items()}

    quantization.quantize_static(path, quantised := path.with_suffix(".int8"), Reader(), per_channel=True)
    onnxruntime.InferenceSession(quantised).run(None, feed_at(OPT))


torch.manual_seed(0)
module = net.Model().eval()
if mode == "prepare":
    prepare(module)
else:
    module.load_state_dict(torch.load(folder / "weights.pth"))
    export(module, folder / "plain.onnx")
    build(folder / "plain.onnx")
    compare(module, folder / "plain.onnx")
    if is_int8:
        quantise(folder / "plain.onnx")
