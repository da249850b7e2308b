"""How the lowered Fourier transform grows: each case at a real size and at ten times as many values.

usage: fft_scaling.py

Prints the size of the graph's constants, TensorRT's activation memory, the error, and the CPU time of the lowered graph
in ONNX Runtime as a ratio to torch.fft on one thread. No engine is run.
"""

import math
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.export import export_model
from pth2trt.pipeline.surgery import fix_graph

CASES = {
    "512×512": (512, 512),
    "1620×1620": (1620, 1620),
    "160,000": (160_000,),
    "1,600,000": (1_600_000,),
    "dynamic, to 16,000": ({"min": 2, "opt": 8_000, "max": 16_000},),
    "dynamic, to 160,000": ({"min": 2, "opt": 80_000, "max": 160_000},),
}


class Spectrum(torch.nn.Module):
    def forward(self, x):
        return torch.view_as_real(torch.fft.rfftn(x, dim=tuple(range(1, x.dim()))))


def best_seconds(function):
    def once():
        started = time.process_time()
        function()
        return time.process_time() - started

    return min(once() for _ in range(3))


def measure(sizes, folder):
    dims = {"n": sizes[0]} if isinstance(sizes[0], dict) else {}
    shape = [1, *("n" if isinstance(size, dict) else size for size in sizes)]
    config = Config.from_dict({"inputs": {"x": {"shape": shape}}, "dims": dims}, folder, "fft")
    exported, fixed, references = folder / "fft.onnx", folder / "fft.fixed.onnx", folder / "fft.references.npz"
    export_model(config, exported, references, Spectrum())
    checks = [fix_graph(exported, fixed, config.profile, config.fix, references, folder).check]
    built = build_engine(fixed, folder / "fft.engine", "fp32", config.profile, config.build, references)
    if failed := [check.summary for check in (*checks, built.check) if check.status != "passed"]:
        raise SystemExit("; ".join(failed))
    constants = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(fixed).graph.initializer)
    x = torch.randn(1, *(size["max"] if isinstance(size, dict) else size for size in sizes))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(fixed, options)
    got, want = session.run(None, {"x": x.numpy()})[0], Spectrum()(x.double()).numpy()
    ratio = best_seconds(lambda: session.run(None, {"x": x.numpy()})) / best_seconds(lambda: Spectrum()(x))
    memory = (f"{size / 1e6:.1f}" for size in (4 * math.prod(x.shape), constants, built.activation_bytes))
    return [*memory, f"{np.abs(got - want).max() / np.abs(want).max():.0e}", f"{ratio:.0f}×"]


if __name__ == "__main__":
    torch.set_num_threads(1)
    torch.manual_seed(0)
    print("| real transform | input MB | constants MB | activations MB | error | CPU time to torch.fft |")
    print("|---|---|---|---|---|---|")
    for name, sizes in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            print("|", " | ".join([name, *measure(sizes, Path(scratch))]), "|", flush=True)
