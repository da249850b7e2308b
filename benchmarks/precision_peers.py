"""Converts one graph with one peer. `precision.py` runs it in the peers' own environment.

usage: precision_peers.py PEER GRAPH.onnx SAMPLES.npz OUT.onnx
"""

import sys
from pathlib import Path

LAYERS = ["Conv", "MatMul", "Gemm"]


def save_sorted(model, target):
    from onnxruntime.transformers.onnx_model import OnnxModel

    wrapped = OnnxModel(model)
    wrapped.topological_sort()
    wrapped.save_model_to_file(target)


def onnxruntime_float16(graph, samples, target):
    from onnxruntime.transformers.float16 import convert_float_to_float16

    save_sorted(convert_float_to_float16(graph, keep_io_types=True), target)


def onnxconverter_float16(graph, samples, target):
    import onnx
    from onnxconverter_common.float16 import convert_float_to_float16

    save_sorted(convert_float_to_float16(onnx.load(graph), keep_io_types=True), target)


def modelopt_autocast(graph, samples, target):
    import numpy as np
    import onnx
    from modelopt.onnx.autocast import convert_to_mixed_precision

    np.savez(f"{target}.npz", **samples)
    onnx.save(convert_to_mixed_precision(graph, keep_io_types=True, calibration_data=f"{target}.npz"), target)


def onnxruntime_int8(graph, samples, target):
    """With the options that TensorRT needs: it rejects the defaults."""
    from onnxruntime import quantization

    count = len(next(iter(samples.values())))
    feeds = ({name: values[first : first + 8] for name, values in samples.items()} for first in range(0, count, 8))

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(feeds, None)

    options = {"ActivationSymmetric": True, "QuantizeBias": False, "MatMulConstBOnly": True}
    options["OpTypesToExcludeOutputQuantization"] = LAYERS
    quantization.quantize_static(
        graph, target, Reader(), op_types_to_quantize=LAYERS, per_channel=True, extra_options=options
    )


def modelopt_int8(graph, samples, target):
    """With `max` calibration: the default, entropy, crashes on a graph with an attention mask."""
    from modelopt.onnx.quantization import quantize

    shapes = ",".join(f"{name}:{'x'.join(map(str, (8, *values.shape[1:])))}" for name, values in samples.items())
    method = "max" if "attention_mask" in samples else "entropy"
    settings = {"calibration_shapes": shapes, "calibration_method": method, "calibration_eps": ["cpu"]}
    quantize(graph, "int8", calibration_data=samples, output_path=target, **settings)


PEERS = {
    "fp16": [onnxruntime_float16, onnxconverter_float16, modelopt_autocast],
    "int8": [onnxruntime_int8, modelopt_int8],
}

if __name__ == "__main__":
    # The scripts beside this one are named like modules that the peers import.
    sys.path.remove(str(Path(__file__).resolve().parent))
    import numpy

    peer, source, data, out = sys.argv[1:]
    globals()[peer](source, dict(numpy.load(data)), out)
