"""How the rules for selecting, sorting and scattering grow: each at a real size and at ten times it.

usage: rule_scaling.py [CASE...]

Prints TensorRT's activation memory, and the CPU time of each rewritten graph in ONNX Runtime on one thread as a ratio
to the bare operator. It stops if their results differ. No engine is run.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime

from pth2trt.pipeline.build import build_engine
from pth2trt.pipeline.checks.compare import compare_arrays
from pth2trt.pipeline.checks.references import ReferenceWriter
from pth2trt.pipeline.config.build_section import BuildSettings
from pth2trt.pipeline.config.fix_section import FixSettings
from pth2trt.pipeline.config.profile import Profile, TensorSpec
from pth2trt.pipeline.surgery import fix_graph

RANDOM = np.random.default_rng(0)


def uniform(*shape):
    return RANDOM.random(shape, np.float32)


def scatter(scale):
    points, voxels = 100_000 * scale, 10_000 * scale
    feed = {"x": uniform(voxels, 4), "i": RANDOM.integers(voxels, size=(points, 1)), "u": uniform(points, 4)}
    body = 's = Shape (u) e = Expand (i, s) y = ScatterElements <reduction = "add"> (x, e, u)'
    return f"{points:,} points × 4 into {voxels:,} voxels", feed, "float[?,4]", body


def sort(scale):
    body = "k = Shape (x) v, y = TopK (x, k)"
    return f"{100_000 * scale:,} keys", {"x": uniform(100_000 * scale)}, "int64[?]", body


def nonzero(scale):
    return f"{100_000 * scale:,} flags", {"x": uniform(100_000 * scale) > 0.5}, "int64[1,?]", "y = NonZero (x)"


def unique(scale):
    feed = {"x": RANDOM.integers(10_000 * scale, size=100_000 * scale)}
    return f"{100_000 * scale:,} ids", feed, "int64[?]", "values, first, y = Unique (x)"


def nms(scale):
    """Twenty jittered boxes on each object, as a detector's head gives."""
    count = 5_000 * scale
    corners = np.repeat(uniform(count // 20, 2) * 1000 * scale**0.5, 20, 0) + uniform(count, 2) * 12
    feed = {"boxes": np.hstack([corners, corners + 40 + uniform(count, 2) * 12])[None], "scores": uniform(1, 1, count)}
    body = f"""k = Constant <value_ints = [{count}]> () t = Constant <value_floats = [0.5]> ()
        y = NonMaxSuppression (boxes, scores, k, t)"""
    return f"{count:,} boxes", feed, "int64[?,3]", body


def roi_align(scale):
    count = 100 * scale
    corners = uniform(count, 2) * 30
    feed = {"x": uniform(1, 256, 50, 50), "boxes": np.hstack([corners, corners + uniform(count, 2) * 20])}
    body = "y = RoiAlign <output_height = 7, output_width = 7> (x, boxes, images)"
    return f"{count:,} boxes × 256, adaptive", {**feed, "images": np.zeros(count, np.int64)}, "float[?,256,7,7]", body


CASES = {case.__name__: case for case in (scatter, sort, nonzero, unique, nms, roi_align)}


def timed(path, feed):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    session, seconds = onnxruntime.InferenceSession(path, options), []
    while len(seconds) < 3 and sum(seconds) < 1:
        started = time.process_time()
        (result,) = session.run(None, feed)
        seconds.append(time.process_time() - started)
    return result, min(seconds)


def measure(feed, output, body, folder):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 20]> g () => ({output} y) {{ {body} }}')
    for name, array in feed.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, kind, array.shape))
    source, fixed, references = folder / "op.onnx", folder / "op.fixed.onnx", folder / "references.npz"
    onnx.save(model, source)
    profile = Profile(tuple(TensorSpec(name, array.shape, array.dtype.name) for name, array in feed.items()))
    classic = folder / "op.fixed.tensorrt.onnx"
    fix_graph(source, fixed, profile, FixSettings(), None, folder, classic)
    (want, native), (got, rewritten) = timed(source, feed), timed(fixed, feed)
    with ReferenceWriter(references) as writer:
        writer.add_shapes({}, {"y": want.shape})
    built = build_engine(fixed, folder / "op.engine", "fp32", profile, BuildSettings(), references)
    if problem := compare_arrays(got, want).problem or (built.check.status == "failed" and built.check.summary):
        raise SystemExit(problem)
    for_classic = "the same graph"
    if classic.exists():
        got, seconds = timed(classic, feed)
        if problem := compare_arrays(got, want).problem:
            raise SystemExit(problem)
        for_classic = f"{seconds / native:.0f}×"
    tensors = sum(array.nbytes for array in (*feed.values(), want))
    return f"{tensors / 1e6:.1f}", f"{built.activation_bytes / 1e6:.1f}", f"{rewritten / native:.0f}×", for_classic


if __name__ == "__main__":
    print("| operator | size | inputs and outputs, MB | activations, MB | CPU time, portable | CPU time, classic |")
    print("|---|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        for scale in (1, 10):
            label, *graph = CASES[name](scale)
            with tempfile.TemporaryDirectory() as scratch:
                print("|", " | ".join([name, label, *measure(*graph, Path(scratch))]), "|", flush=True)
