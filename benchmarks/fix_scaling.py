"""How `fix` grows with the graph, in CPU time, and with the weights, in peak memory.

usage: fix_scaling.py [--gigabytes N]     (0 leaves the weights out; they need twice their size on disk)
"""

import argparse
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import numpy as np
import onnx

from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config.fix_section import FixSettings
from pth2trt.pipeline.surgery import fix_graph
from support.assignments import Program
from support.graphs import parse, profile_of

DIMS = {"n": (1, 2, 8), "w": (256, 320, 512)}
WIDTH = 4096


def residual_blocks(nodes):
    """Ten nodes a block, with the shape arithmetic and the idle nodes that an exporter leaves."""
    block = """s# = Shape(x#) h# = Slice(s#, zero, one) t# = Concat<axis=0>(h#, rest) r# = Reshape(x#, t#)
        p# = Transpose<perm=[0,2,1]>(r#) a# = Tanh(p#) c# = CastLike(a#, x#) b# = Reshape(c#, s#) m# = Mul(b#, half)
        x@ = Add(m#, x#)"""
    body = " ".join(block.replace("#", str(i)).replace("@", str(i + 1)) for i in range(nodes // 10))
    constants = {"zero": [0], "one": [1], "rest": [4, -1], "half": np.float32(0.5)}
    return parse(f"g (float[n,4,w] x0) => (float[n,4,w] x{nodes // 10}) {{ {body} }}", constants=constants)


def assignments(count, spelling):
    return Program.cost_volume(count, DIMS["w"], spelling).model()


def cpu_seconds(model, folder):
    onnx.save(model, folder / "net.onnx")
    started = time.process_time()
    fix_graph(folder / "net.onnx", folder / "fixed.onnx", profile_of(model, DIMS), FixSettings(), None, folder)
    return time.process_time() - started


def write_large_model(folder, layers):
    """Linear layers whose weights are stored transposed, as the exporter leaves them, so that each is folded."""
    body = " ".join(f"t{i} = Transpose(w{i}) x{i + 1} = MatMul(x{i}, t{i})" for i in range(layers))
    model = parse(f"g (float[n,{WIDTH}] x0) => (float[n,{WIDTH}] x{layers}) {{ {body} }}")
    generator = np.random.default_rng(0)
    weights = generator.standard_normal((WIDTH, WIDTH), np.float32) / WIDTH**0.5
    x = y = generator.standard_normal((2, WIDTH), np.float32)
    with (folder / "net.onnx.data").open("wb") as stream:
        for index in range(layers):
            tensor = model.graph.initializer.add(name=f"w{index}", data_type=onnx.TensorProto.FLOAT, dims=weights.shape)
            tensor.data_location = onnx.TensorProto.EXTERNAL
            for key, value in {"location": "net.onnx.data", "offset": stream.tell(), "length": weights.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            weights = np.roll(weights, 1, 0)
            weights.tofile(stream)
            y = y @ weights.T
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    with ReferenceWriter(folder / "references.npz") as writer:
        writer.add({"n": 2}, "random", {"x0": x}, {f"x{layers}": y})
    return profile_of(model, {"n": DIMS["n"]})


def fix_and_check(folder, profile):
    result = fix_graph(
        folder / "net.onnx", folder / "fixed.onnx", profile, FixSettings(), folder / "references.npz", folder
    )
    assert result.check.status == "passed", result.check.summary
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, time.process_time()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3)
    gigabytes = parser.parse_args().gigabytes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cpu_seconds(residual_blocks(100), folder)
        for label, make, small in (
            ("nodes", residual_blocks, 2000),
            ("assignments, default exporter's spelling", lambda count: assignments(count, "dynamo"), 24),
            ("assignments, TorchScript's spelling", lambda count: assignments(count, "torchscript"), 24),
        ):
            short, long = (cpu_seconds(make(count), folder) for count in (small, 10 * small))
            print(
                f"{small} and {10 * small} {label}: {short:.2f} s and {long:.2f} s, {long / short:.1f} times",
                flush=True,
            )
        if layers := round(gigabytes * 2**30 / (4 * WIDTH**2)):
            profile, size = write_large_model(folder, layers), layers * 4 * WIDTH**2
            with ProcessPoolExecutor(1, get_context("spawn")) as child:
                peak, seconds = child.submit(fix_and_check, folder, profile).result()
            print(f"{size / 2**30:.1f} GiB of weights: a peak of {peak / size:.2f} times that, {seconds:.0f} CPU s")
