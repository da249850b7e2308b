"""State that is an argument, and the whole way from a model to five calls of what `load` gives."""

import copy

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import pth2trt
from pth2trt.pipeline.errors import InputError
from support.convert import convert, exported
from support.streams import assert_same_stream

ROWS, DIMS = {"x": ["n", 3]}, {"n": (1, 2, 6)}
SETTINGS = {"inputs": ROWS, "dims": {"n": {"min": 1, "opt": 2, "max": 6}}}


class Recurrent(nn.Module):
    def __init__(self, first=0.0):
        super().__init__()
        torch.manual_seed(0)
        self.cell, self.first = nn.GRUCell(3, 5), first

    def forward(self, x, hidden=None):
        hidden = self.cell(x, torch.full((x.shape[0], 5), self.first) if hidden is None else hidden)
        return hidden.sum(1), hidden


class Segments(nn.Module):
    """As streaming speech encoders do, it keeps a window of which a count tells how much is filled."""

    def forward(self, x, states=None):
        window, seen = states or (x.new_zeros(4, *x.shape), torch.zeros(1, x.shape[0], dtype=torch.int32))
        context = torch.cat([window[4 - min(4, seen[0][0].item()) :], x[None], torch.empty(0)])
        joined = torch.cat([window, context[-1:]])
        return context.sum(0), [joined[joined.shape[0] - 4 :], seen + 1]


def caller_of(model):
    kept = [None]

    def call(x):
        result, kept[0] = model(x, kept[0])
        return result

    return call


@pytest.mark.parametrize(
    ("inputs", "state"),
    [(ROWS | {"hidden": ["n", 5]}, {"hidden": "output_1"}), (ROWS, {"hidden": "1"}), (ROWS, "auto")],
    ids=["declared", "undeclared", "found"],
)
@pytest.mark.parametrize("first", [0.0, pytest.param(0.5, marks=pytest.mark.slow)])
def test_an_argument_is_fed_from_the_result(inputs, state, first):
    result = convert(Recurrent(first), inputs, DIMS, state=state)
    assert [pair.input for pair in result.export.state] == ["hidden", "state_phase"][: 2 if first else 1]
    assert_same_stream(result, [{"n": 4}] * 5, caller_of(result.module))


def test_a_list_of_states_with_a_count_that_becomes_a_size():
    result = convert(Segments(), ROWS, DIMS, state="auto")
    assert_same_stream(result, [{"n": 3}] * 7, caller_of(result.module))


def test_a_part_that_the_result_lacks_is_named():
    with pytest.raises(InputError, match="`hiden`, which is no part of the model's result"):
        exported(Recurrent(), ROWS, DIMS, state={"hidden": "hiden"})


class Tracker(nn.Module):
    def __init__(self):
        super().__init__()
        self.recurrent, self.hidden, self.template = Recurrent(), None, None

    def forward(self, x):
        if self.template is None:
            self.template = x.flip(1)
        y, self.hidden = self.recurrent(x - self.template, self.hidden)
        return y


def assert_five_calls_agree(folder, new_model, tolerance=1e-5, **options):
    engine = pth2trt.load(folder, runtime="onnxruntime", **options)
    for batch in (6, 1):
        model = new_model()
        engine.reset()
        for x in np.random.default_rng(batch).random((5, batch, 3), np.float32):
            with torch.no_grad():
                np.testing.assert_allclose(engine(x), model(torch.tensor(x)), atol=tolerance)


def test_five_calls_of_the_engine_equal_five_of_the_model(tmp_path):
    model = Tracker()
    pth2trt.run(SETTINGS | {"state": "auto"}, model, out=tmp_path, precision="fp32,fp16")
    assert_five_calls_agree(tmp_path, lambda: copy.deepcopy(model), precision="fp32")
    assert_five_calls_agree(tmp_path, lambda: copy.deepcopy(model), 1e-2, precision="fp16")


@pytest.mark.slow
def test_an_onnx_file_takes_explicit_pairs(tmp_path):
    inputs, file = ROWS | {"hidden": ["n", 5]}, tmp_path / "source.onnx"
    onnx.save(exported(Recurrent(), inputs, DIMS).exported, file)
    settings = SETTINGS | {"model": {"file": str(file)}, "inputs": inputs, "precision": "fp32"}
    pth2trt.run(settings | {"state": {"hidden": "output_1"}}, out=tmp_path / "out")
    engine, model = pth2trt.load(tmp_path / "out", runtime="onnxruntime"), caller_of(Recurrent())
    for x in torch.rand(5, 2, 3):
        torch.testing.assert_close(engine(x), {"output_0": model(x).detach()})
    with pytest.raises(InputError, match="an ONNX file keeps no state of its own"):
        pth2trt.export(settings | {"state": "auto"}, out=tmp_path / "other")


@pytest.mark.slow
def test_int8_is_calibrated_on_the_state_that_the_data_leave(tmp_path):
    for index, x in enumerate(np.random.default_rng(0).random((40, 2, 3), np.float32)):
        np.savez(tmp_path / f"{index:02}.npz", x=x)
    settings = SETTINGS | {"state": "auto", "data": {"files": str(tmp_path / "*.npz")}, "precision": "int8"}
    pth2trt.run(settings, Recurrent(), out=tmp_path / "out")
    assert_five_calls_agree(tmp_path / "out", lambda: caller_of(Recurrent()), 0.05)


class Total(nn.Module):
    """One call is within fp16's error. Sixty-four are not, since each adds less than its last place."""

    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(1, 3))
        self.layer = nn.Linear(3, 3, bias=False)
        self.layer.weight.data = torch.eye(3) * 1.00048

    def forward(self, x):
        self.total = self.layer(self.total)
        return x * 0 + self.total**4


@pytest.mark.slow
def test_drift_in_low_precision_shows(tmp_path):
    pth2trt.run(SETTINGS | {"state": "auto", "precision": "fp16"}, Total(), out=tmp_path)
    engine, model, x = pth2trt.load(tmp_path, runtime="onnxruntime"), Total(), torch.ones(1, 3)
    with torch.no_grad():
        got, expected = [(engine(x.numpy()), model(x)) for _ in range(60)][-1]
    np.testing.assert_allclose(got, expected, rtol=0.02)
