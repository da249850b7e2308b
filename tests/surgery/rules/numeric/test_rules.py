import random

import numpy as np
import pytest
import torch

from pth2trt.pipeline.errors import ConversionError
from support.graphs import fixed


def pairs(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def spectrum(axis, length=None, inverse=0, onesided=0):
    """PyTorch's transform in float64, laid out as ONNX lays it out."""

    def expected(feed):
        x = torch.from_numpy(feed["x"]).double()
        x = torch.view_as_complex(x) if x.shape[-1] == 2 else x[..., 0]
        if inverse and onesided:
            return [torch.fft.irfft(x, length, axis).float().numpy()[..., None]]
        function = torch.fft.rfft if onesided else torch.fft.ifft if inverse else torch.fft.fft
        return [pairs(function(x, length, axis).resolve_conj().numpy())]

    return expected


def transformed(shape, axis=1, length=None, inverse=0, onesided=0, **options):
    result = ",".join("?" * len(shape))
    operands = "x, length, axis" if length else 'x, "", axis'
    return fixed(
        f"g (float[{','.join(map(str, shape))}] x) => (float[{result}] y) "
        f"{{ y = DFT <inverse={inverse}, onesided={onesided}> ({operands}) }}",
        constants={"axis": np.int64(axis), "length": np.int64(length or 0)},
        expected=spectrum(axis, length, inverse, onesided),
        **options,
    )


def largest_constant(result):
    return max(np.prod(tensor.dims) for tensor in result.model.graph.initializer)


@pytest.mark.parametrize("case", range(16))
def test_dft_along_any_axis_with_any_length(case):
    inverse, onesided = case % 2, case // 2 % 2
    channels = 2 if inverse else 1 if onesided else random.choice([1, 2])
    shape = ["b", *(random.randint(2, 9) for _ in range(random.randint(1, 3))), channels]
    axis, length = random.randrange(len(shape) - 1), random.choice([None, 2, 7, 12])
    result = transformed(shape, axis, length, inverse, onesided, dims={"b": (2, 3, 5)}, build=case < 2)
    assert result.fired["dft"] == 1


@pytest.mark.parametrize("n", [513, 1031, 2 * 1031, 16000, 3**12])
def test_a_long_dft_needs_no_square_table(n):
    result = transformed(["b", n, 1], onesided=1, dims={"b": (1, 1, 2)}, probes=0, build=n == 2 * 1031)
    assert largest_constant(result) <= 4 * n


@pytest.mark.parametrize(("largest", "inverse", "onesided"), [(40, 0, 1), (40, 1, 1), (3000, 1, 0), (70000, 0, 1)])
def test_dft_at_a_dynamic_length(largest, inverse, onesided):
    dims = {"n": (2, 17, largest)}
    result = transformed([2, "n", 1 + inverse], 1, None, inverse, onesided, dims=dims, build=largest <= 3000)
    assert largest_constant(result) <= max(4 * largest, 128 * 128)


def test_the_axis_is_an_attribute_before_opset_20():
    result = fixed("g (double[2,3,4,2] x) => (double[2,3,4,2] y) { y = DFT (x) }", opset=18)
    assert result.fired["dft"] == 1


def test_a_length_from_the_data_is_refused():
    with pytest.raises(ConversionError, match=r"(?s)net\.py:1.*depends on the data"):
        fixed("g (float[1,8,1] x, int64 n) => (float[1,?,2] y) { y = DFT (x, n) }", ranges={"n": (4, 8)})


def test_the_unused_half_of_an_inverse_is_not_computed():
    result = fixed(
        "g (float[2,8,2] x) => (float[2,8] y) { z = DFT <inverse=1> (x) y = Gather <axis=-1> (z, zero) }",
        constants={"zero": np.int64(0)},
    )
    assert result.ops["MatMul"] == 2


@pytest.mark.parametrize(
    ("n", "channels", "window", "convolutions"),
    [(16, 1, "constant", 2), (15, 1, None, 2), (16, 1, "input", 0), (12, 2, "constant", 0), (2048, 1, "constant", 0)],
)
def test_stft(n, channels, window, convolutions):
    hop, onesided, weights = n // 3, int(channels == 1), np.hamming(n).astype(np.float32)

    def expected(feed):
        x = feed["x"] @ np.array([1, 1j])[:channels]
        frames = np.lib.stride_tricks.sliding_window_view(x, n, 1)[:, ::hop] * feed.get("w", weights if window else 1)
        return [pairs(np.fft.fft(frames)[..., : n // 2 + 1 if onesided else n])]

    inputs, operands = f", float[{n}] w" if window == "input" else "", "w" if window else '"", n'
    result = fixed(
        f"g (float[b,t,{channels}] x{inputs}) => (float[?,?,?,2] y) "
        f"{{ y = STFT <onesided={onesided}> (x, hop, {operands}) }}",
        {"b": (1, 2, 3), "t": (n, 2 * n, 4 * n + 1)},
        constants={"hop": np.int64(hop), "n": np.int64(n), **({"w": weights} if window == "constant" else {})},
        expected=expected,
        build=n == 2048,
    )
    assert (result.fired["stft"], result.ops["Conv"]) == (1, convolutions)


@pytest.mark.parametrize("name", ["Hann", "Hamming", "Blackman"])
def test_windows_of_a_dynamic_size(name):
    text = f"g (float[n] x) => (float[n] y) {{ n = Size (x) y = {name}Window <periodic={random.randint(0, 1)}> (n) }}"
    assert fixed(text, {"n": (4, 8, 33)}).fired["cosine-window"] == 1
    assert not fixed(text, {"n": (4, 8, 33)}, target="tensorrt-rtx").fired["cosine-window"]


@pytest.mark.parametrize("shape", ["1,1", "b,3,3", "2,b,6,6", "b,b"])
def test_determinant(shape):
    result = fixed(
        f"g (float[{shape}] x) => (float[{','.join('?' * (shape.count(',') - 1))}] y) {{ y = Det (x) }}",
        {"b": (1, 2, 5)} if "b" in shape else None,
        build=shape == "2,b,6,6",
    )
    assert result.fired["determinant"] == 1


def test_determinants_of_a_permutation_and_of_a_singular_matrix():
    x = np.stack([np.eye(3)[[1, 0, 2]], np.ones((3, 3))]).astype(np.float32)
    assert fixed("g (float[2,3,3] x) => (float[2] y) { y = Det (x) }").run({"x": x})[0].tolist() == [-1, 0]


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("operator", ["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"])
def test_classification_losses(operator, reduction):
    rest, weight = random.choice(["", ",3", ",2,3"]), random.choice(["", ", w"])
    ignored = random.choice(["", ", ignore_index=1"])
    result = fixed(
        f"g (float[b,4{rest}] x, int64[b{rest}] t) => (float[{'b' + rest if reduction == 'none' else ''}] y) "
        f'{{ y = {operator} <reduction="{reduction}"{ignored}> (x, t{weight}) }}',
        {"b": (6, 8, 11)},
        constants={"w": np.float32([1, 2, 0.5, 3])},
        ranges={"t": (0, 3)},
        build=reduction == "mean",
    )
    assert result.fired["classification-loss"] == 1
