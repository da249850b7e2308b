"""The same computations as ONNX text and as PyTorch code, to hold the emulator against real 16-bit kernels.

Run it to print the figures: `PYTHONPATH=src:tests python -m support.half_cases cuda`
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

from pth2trt.pipeline.graph.arrays import BF16
from pth2trt.pipeline.graph.floats import FP16
from pth2trt.pipeline.graph.passes import copy_document
from pth2trt.pipeline.graph.shapes.declared import read_declared
from pth2trt.pipeline.precision.half.retype import Retyper
from pth2trt.pipeline.precision.half.sentinels import find_masks
from pth2trt.pipeline.precision.measure.emulate import Emulator
from support.precisions import normal, relative_error, save_graph


def transformer(x, q, k, v, up, down, gain):
    from torch.nn import functional

    attended = ((x @ q) @ (x @ k).T).softmax(-1) @ (x @ v) + x
    normed = functional.layer_norm(attended, (128,), gain)
    return functional.gelu(normed @ up) @ down + normed


def convolutions(x, u, v, w):
    from torch.nn.functional import conv2d

    first = conv2d(x, u, padding=1).relu()
    return conv2d((conv2d(first, v, padding=1) + first).relu(), w).sigmoid()


CASES = {
    "transformer": (
        """g (float[64,128] x) => (float[64,128] y) { a = MatMul(x, q) b = MatMul(x, k) t = Transpose(b)
            s = MatMul(a, t) p = Softmax(s) c = MatMul(x, v) o = MatMul(p, c) r = Add(o, x)
            n = LayerNormalization(r, gain) h = MatMul(n, up) e = Gelu(h) d = MatMul(e, down) y = Add(d, n) }""",
        transformer,
        (64, 128),
        {"q": normal(128, 128) / 4, "k": normal(128, 128, seed=1), "v": normal(128, 128, seed=2)}
        | {"up": normal(128, 512), "down": normal(512, 128), "gain": 1 + normal(128)},
    ),
    "convolutions": (
        """g (float[2,16,16,16] x) => (float[2,16,16,16] y) { a = Conv<pads=[1,1,1,1]>(x, u) r = Relu(a)
            b = Conv<pads=[1,1,1,1]>(r, v) s = Add(b, r) t = Relu(s) c = Conv(t, w) y = Sigmoid(c) }""",
        convolutions,
        (2, 16, 16, 16),
        {"u": normal(32, 16, 3, 3), "v": normal(32, 32, 3, 3), "w": normal(16, 32, 1, 1)},
    ),
    "overflow": (
        "g (float[64,64] x) => (float[64,64] y) { a = Mul(x, k) b = Mul(a, a) y = Div(b, k) }",
        lambda x, k: (x * k) * (x * k) / k,
        (64, 64),
        {"k": np.full(64, 300, np.float32)},
    ),
}


def emulator_against_torch(folder, case, precision, device):
    """Relative errors against fp32, and between the two, with every node in 16 bits."""
    import torch

    text, function, shape, weights = CASES[case]
    save_graph(folder / "g.onnx", text, weights, opset=22)
    fixed, x = read_declared(folder / "g.onnx"), normal(*shape, seed=9, scale=1)
    half, dtype = (FP16, torch.float16) if precision == "fp16" else (BF16, torch.bfloat16)
    typed = copy_document(fixed)
    Retyper(half, find_masks(fixed.graph)).retype(typed.graph, {node.name for node in fixed.graph.nodes})
    exact, ours = (Emulator(graph).run({"x": x})["y"] for graph in (fixed, typed))
    tensors = {name: torch.from_numpy(value).to(device, dtype) for name, value in {"x": x, **weights}.items()}
    theirs = function(**tensors).float().cpu().numpy()
    finite = np.isfinite(ours) & np.isfinite(theirs)
    return {
        "emulated_error": relative_error(ours[finite], exact[finite]),
        "torch_error": relative_error(theirs[finite], exact[finite]),
        "difference": relative_error(ours[finite], theirs[finite]),
        "identical": float(np.mean(ours == theirs)),
        "non_finite": int(np.count_nonzero(~finite)),
        "same_non_finite": bool((np.isfinite(ours) == np.isfinite(theirs)).all()),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for name in CASES:
            for kind in ("fp16", "bf16"):
                figures = emulator_against_torch(Path(scratch), name, kind, sys.argv[1])
                print(name, kind, *(f"{key}={value:.3g}" for key, value in figures.items()))
