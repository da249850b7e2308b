"""Whole conversions, at dynamic sizes."""

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from pth2trt.pipeline.errors import ConversionError
from support.convert import convert, exported
from support.lowered import Function

BATCH = {"b": (1, 2, 4)}
STEPS = {**BATCH, "t": (1, 5, 9)}
LENGTHS = {"shape": ["b"], "dtype": "int64", "range": [1, 6]}
slow = pytest.mark.slow


def converted(function, inputs, dims=None, build=True, **members):
    return convert(Function(function, **members).eval(), inputs, dims, build)


@slow
def test_a_fourier_layer_with_complex_weights_at_any_resolution():
    def layer(x, weight):
        spectrum = torch.fft.rfft2(x)
        kept = torch.zeros(x.shape[0], 3, x.shape[2], x.shape[3] // 2 + 1, dtype=torch.cfloat)
        kept[:, :, :3, :3] = torch.einsum("bixy,ioxy->boxy", spectrum[:, :, :3, :3], weight)
        return torch.fft.irfft2(kept, s=x.shape[-2:])

    weight = nn.Parameter(torch.randn(2, 3, 3, 3, dtype=torch.cfloat))
    result = converted(layer, {"x": ["b", 2, "h", "w"]}, {**BATCH, "h": (6, 8, 21), "w": (6, 12, 20)}, weight=weight)
    assert result.fired["complex-pairs"] and result.fired["dft"] == 4
    result.assert_right_at({"b": 3, "h": 7, "w": 13})


@slow
def test_a_long_convolution_by_fft_at_a_dynamic_length():
    def convolve(x, kernel):
        n = 2 * x.shape[-1]
        return torch.fft.irfft(torch.fft.rfft(x, n) * torch.fft.rfft(kernel, n), n, norm="forward")[..., : n // 2]

    result = converted(convolve, {"x": ["b", 3, "t"]}, {**BATCH, "t": (8, 100, 2000)}, kernel=torch.randn(3, 40))
    result.assert_right_at({"b": 1, "t": 1777})


@pytest.mark.parametrize(("n_fft", "hop"), [(20, 6), (2048, 100)])
@slow
def test_masking_a_spectrogram_and_going_back(n_fft, hop):
    def enhance(x):
        window = torch.hann_window(n_fft)
        spectrum = torch.stft(x, n_fft, hop, window=window, return_complex=True)
        masked = torch.polar(spectrum.abs() ** 0.7, spectrum.angle())
        return torch.istft(masked, n_fft, hop, window=window, length=x.shape[-1])

    result = converted(enhance, {"x": ["b", "t"]}, {**BATCH, "t": (2 * n_fft, 3 * n_fft, 5 * n_fft + 1)})
    assert result.fired["stft"] == result.fired["dft"] == 1


@slow
def test_a_centred_low_pass_filter_at_a_dynamic_length():
    def low_pass(x):
        n = x.shape[-1]
        passed = torch.fft.fftshift(torch.fft.fftfreq(n)).abs() < 0.21
        spectrum = torch.fft.fftshift(torch.fft.fft(x * torch.hamming_window(n, False)), -1)
        return torch.fft.ifft(torch.fft.ifftshift(spectrum * passed, -1)).real

    converted(low_pass, {"x": [2, "t"]}, {"t": (4, 16, 61)}).assert_right_at({"t": 37})


def test_a_complex_output_has_a_last_axis_of_two():
    result = converted(lambda x: torch.fft.fft(x, dim=0), {"x": [6, "b"]}, BATCH, build=False)
    assert result.export.outputs[0].shape == (6, "b", 2)


def test_scans_along_a_dynamic_axis():
    def scans(x):
        return x.cumprod(1), *x.cummax(1), x.logcumsumexp(1), (x > 0).cumsum(1)

    result = converted(scans, {"x": ["b", "t", 2]}, {**BATCH, "t": (1, 9, 300)})
    result.assert_right_at({"b": 2, "t": 257})


@pytest.mark.parametrize("n", [4, pytest.param("n", marks=slow)])
def test_solves(n):
    def solves(x):
        a = x @ x.mT + torch.eye(x.shape[-1])
        return (
            torch.linalg.solve(a, x),
            a.inverse(),
            a.det(),
            torch.linalg.cholesky(a),
            torch.linalg.matrix_power(a, -2),
        )

    result = converted(solves, {"x": ["b", n, n]}, {**BATCH, **({"n": (2, 3, 12)} if n == "n" else {})})
    assert bool(result.ops["Loop"]) == (n == "n")


@slow
def test_aligning_point_clouds_of_any_size():
    def kabsch(a, b):
        u, values, v = torch.svd(a.mT @ b)
        flip = torch.det(v @ u.mT).sign()
        scale = torch.stack([torch.ones_like(flip), torch.ones_like(flip), flip], -1)
        return (v * scale[:, None]) @ u.mT, values, torch.linalg.eigvalsh(a.mT @ a), torch.linalg.pinv(a)

    converted(kabsch, {"a": ["b", "t", 3], "c": ["b", "t", 3]}, {**BATCH, "t": (5, 8, 30)})


@slow
def test_a_model_that_depends_on_the_signs_of_singular_vectors_is_refused():
    with pytest.raises(ConversionError, match="differs"):
        exported(Function(lambda x: torch.linalg.svd(x).U), {"x": [8, 3, 3]})


def test_svd_of_a_dynamic_size_is_refused_at_its_line():
    with pytest.raises(ConversionError, match=r"test_conversions\.py:\d+: Jacobi sweeps need"):
        exported(Function(lambda x: torch.linalg.svdvals(x)), {"x": ["b", "b"]}, BATCH)


@slow
def test_distances_between_dynamic_sets():
    converted(lambda a: (torch.cdist(a, a[:1] + 1), torch.pdist(a, 1)), {"a": ["t", 16]}, {"t": (2, 9, 40)})


LAYERS = {
    "LSTM": lambda: nn.LSTM(4, 3, 2, bidirectional=True),
    "projected": lambda: nn.LSTM(4, 5, 2, bidirectional=True, proj_size=3, bias=False),
    "GRU": lambda: nn.GRU(4, 3, 2, bidirectional=True),
    "RNN": lambda: nn.RNN(4, 3, 2, bidirectional=True, nonlinearity="relu"),
}


def first_state(layer, h):
    return (h, h.repeat(1, 1, 2)[..., : layer.hidden_size] / 2) if isinstance(layer, nn.LSTM) else h


@pytest.mark.parametrize("kind", ["LSTM", "RNN", *(pytest.param(kind, marks=slow) for kind in ("projected", "GRU"))])
def test_recurrent_layers_keep_the_length_symbolic(kind):
    def run(x, h, layer):
        y, last = layer(x, first_state(layer, h))
        return y.reshape(y.shape[0], -1) / y.shape[0], last

    result = converted(run, {"x": ["t", "b", 4], "h": [4, "b", 3]}, STEPS, build=False, layer=LAYERS[kind]())
    assert result.ops["LSTM" if kind == "projected" else kind] == 2


@pytest.mark.parametrize("kind", [pytest.param("projected", marks=slow), "GRU"])
def test_packed_sequences(kind):
    def run(x, lengths, h, layer):
        packed = pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
        y, last = layer(packed, first_state(layer, h))
        y = PackedSequence(y.data.cos(), y.batch_sizes, y.sorted_indices, y.unsorted_indices)
        return pad_packed_sequence(y, padding_value=-1.0, total_length=7), last

    inputs = {"x": ["b", 6, 4], "lengths": LENGTHS, "h": [4, "b", 3]}
    assert converted(run, inputs, BATCH, build=False, layer=LAYERS[kind]()).fired["packed-sequences"]


@slow
def test_unpacking_cuts_to_the_longest_sequence():
    def run(x, lengths, layer):
        y = pad_packed_sequence(layer(pack_padded_sequence(x, lengths, True, False))[0], batch_first=True)[0]
        return y, y.amax(1)

    result = converted(run, {"x": ["b", 6, 4], "lengths": LENGTHS}, BATCH, layer=nn.RNN(4, 3))
    result.assert_right_at({"x": torch.randn(2, 6, 4).numpy(), "lengths": torch.tensor([2, 4]).numpy()})
