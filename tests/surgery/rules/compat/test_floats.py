import numpy as np
import onnx
import pytest
import torch

from support.graphs import fixed
from support.onnx_text import by_torch

N = {"n": (1, 5, 40)}


def test_float64_becomes_float32_inside_and_stays_at_the_edges():
    text = """g (float[n,3] x, double[n,3] d) => (float[n,3] y, double[n,3] z) {
        w = Cast <to=11> (x)  m = MatMul(w, k)  z = Add(m, d)  s = Sin(z)  y = Cast <to=1> (s) }"""
    result = fixed(text, N, constants={"k": np.eye(3) / 3}, build=True)
    assert result.ops["Cast"] == 2
    assert all(tensor.data_type != onnx.TensorProto.DOUBLE for tensor in result.model.graph.initializer)


def test_a_model_that_needs_float64_fails_the_check():
    text = "g (double[n] x) => (double[n] y) { a = Add(x, big)  y = Sub(a, big) }"
    with pytest.raises(AssertionError, match="float64"):
        fixed(text, N, constants={"big": np.float64(1e9)})


def test_batch_normalization_with_statistics_of_another_type():
    text = "g (float16[n,2] x) => (float16[n,2] y) { y = BatchNormalization(x, s, s, s, s) }"
    scale = torch.tensor([0.5, 2.0])
    expected = by_torch(lambda x: torch.nn.functional.batch_norm(x.float(), scale, scale, scale, scale).half())
    assert fixed(text, N, constants={"s": scale.numpy()}, expected=expected).fired["operand-types"]


def fake_quantization(zero, scale=1 / 64):
    text = """g (float[n,3] x) => (float[n,3] y) { q = QuantizeLinear(x, s, z)  y = DequantizeLinear(q, s, z) }"""
    scales = np.full(zero.shape, scale, np.float32) * (np.arange(1, 4) if zero.ndim else 1)
    limits = np.iinfo(zero.dtype)

    def quantize(x):
        parameters = (torch.tensor(np.broadcast_to(values, 3).copy()) for values in (scales, zero.astype(np.int32)))
        return torch.fake_quantize_per_channel_affine(
            x, next(parameters).float(), next(parameters), 1, limits.min, limits.max
        )

    constants = {"s": scales.astype(np.float32), "z": zero}
    return {"graph": text, "dims": N, "constants": constants, "ranges": {"x": (-5, 5)}, "expected": by_torch(quantize)}


@pytest.mark.parametrize("zero", [np.uint8(120), np.uint8(0), np.int8(-7), np.array([3, 128, 250], np.uint8)])
def test_a_zero_point_is_computed_in_float(zero):
    result = fixed(**fake_quantization(zero), build=zero.ndim > 0)
    assert not {"QuantizeLinear", "DequantizeLinear", "Mod"} & set(result.ops)


@pytest.mark.parametrize(("zero", "fires"), [(np.uint8(128), 1), (np.int8(0), 0)])
def test_symmetric_quantization_stays_in_int8(zero, fires):
    result = fixed(**fake_quantization(zero), build=bool(fires))
    assert (result.fired["signed-quantization"], result.ops) == (fires, {"QuantizeLinear": 1, "DequantizeLinear": 1})
