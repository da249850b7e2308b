"""Faults that uniform noise cannot see are refused, and models that are only hard to compare are not."""

import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from pth2trt.pipeline.capture.to_onnx import padded_outputs
from pth2trt.pipeline.checks.references import load_references, typical
from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.export import check_export, export_model
from pth2trt.pipeline.graph.cpu_runner import GraphRunner
from pth2trt.pipeline.surgery import check_fix
from support.convert import config_for, convert, exported, module_of

X = {"x": [4, 64]}
PAIR = {"a": [4, 128], "b": [4, 128]}
IDS = {"ids": {"shape": [2, 12], "dtype": "int64", "range": [0, 49999]}}
MASKED = {"x": [2, 32], "keep": {"shape": [2, 32], "dtype": "int64", "kind": "mask"}}
TIMES = {"t": {"shape": [8], "dtype": "int64", "range": [0, 2_000_000_000]}}


def mistranslated(right, wrong):
    return module_of(lambda *inputs: wrong(*inputs) if torch.compiler.is_compiling() else right(*inputs))


def cosines(a, b):
    return functional.normalize(a) @ functional.normalize(b).T


FAULTS = {
    "large products": (PAIR, lambda a, b: (a * b).sum(1), lambda a, b: (a * b).sum(1).clamp(max=60)),
    "similar rows": (PAIR, lambda a, b: cosines(a, b) > 0.6, lambda a, b: cosines(a, b) > 0.9),
    "an epsilon": (X, lambda x: x / (x.norm(dim=1, keepdim=True) + 1e-6), lambda x: x / x.norm(dim=1, keepdim=True)),
    "a threshold": (X, lambda x: x > 0.377, lambda x: x >= 0.377),
    "rounding of halves": (X, torch.round, lambda x: (x + 0.5).floor()),
    "the first of equal values": (X, lambda x: x.argmax(1), lambda x: 63 - x.flip(1).argmax(1)),
    "close values": (X, lambda x: x.var(1).rsqrt(), lambda x: (((x * x).mean(1) - x.mean(1) ** 2) * 64 / 63).rsqrt()),
    "the padding id": (IDS, lambda ids: (ids != 321).sum(1), lambda ids: (ids != 321).sum(1).clamp(min=8)),
    "whole hours": (TIMES, lambda t: t // 3600, lambda t: (t + 1) // 3600),
    "left padding": (MASKED, lambda x, keep: x * keep, lambda x, keep: x * (torch.arange(32) < keep.sum(1, True))),
    "an empty row": (MASKED, lambda x, keep: x / keep.sum(1, True).clamp(min=1), lambda x, keep: x / keep.sum(1, True)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_that_noise_misses_is_refused(name):
    inputs, right, wrong = FAULTS[name]
    with pytest.raises(ConversionError, match=r"(?s)first differs from PyTorch.*right on uniform noise"):
        exported(mistranslated(right, wrong), inputs, export={"exporter": "dynamo"})


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        (lambda x: x.tanh() * 1e-9, lambda x: x.tanh() * -1e-9),
        (lambda x: torch.cat([x * 1e4, x.sigmoid()], 1), lambda x: torch.cat([x * 1e4, x.sigmoid() * 0.9], 1)),
    ],
    ids=["alone", "beside large ones"],
)
def test_small_outputs_are_checked_at_their_own_scale(right, wrong):
    with pytest.raises(ConversionError, match="first differs from PyTorch") as refusal:
        exported(mistranslated(right, wrong), X, export={"exporter": "dynamo"})
    assert not refusal.value.diagnostics[0].help


HARD = {
    "NaN on zeros": lambda x: x / x.norm(dim=1, keepdim=True),
    "a NaN that is ranked": lambda x: (x / x).nan_to_num(0).sum(1) + (x.log() * 0).argmax(1) * 0,
    "ties in a top k": lambda x: x.relu().topk(5).indices,
    "ties between computed values": lambda x: functional.conv1d(x[:, None], torch.ones(1, 1, 7) / 7).argmax(-1),
    "only what cancels": lambda x: functional.layer_norm(x, [64]).mean(1),
    "standardised constants": lambda x: (x - x.mean(1, True)) / (x.std(1, keepdim=True) + 1e-12),
    "norms of close values": lambda x: functional.layer_norm(x, [64]) + functional.instance_norm(x[None])[0],
    "the tail of a sigmoid": lambda x: (x - 16).sigmoid(),
    "the tail of a GELU": lambda x: functional.gelu(x - 6),
    "the spectrum of a constant": lambda x: torch.fft.rfft(x).abs().clamp(min=1e-10).log(),
    "the phase of silence": lambda x: torch.fft.rfft(x * -1)[:, 1:-1].angle(),
    "a singular matrix": lambda x: torch.linalg.cond(x[:, :4]),
    "a pole": lambda x: torch.polygamma(1, x),
    "the nearest pixel": lambda x: functional.grid_sample(
        x.reshape(1, 1, 16, 16), x.reshape(1, 8, 16, 2), mode="nearest", align_corners=True
    ),
}


@pytest.mark.parametrize("name", HARD)
def test_a_right_graph_is_not_refused_where_pytorch_is_unstable(name):
    result = convert(module_of(HARD[name]), X, build=False, export={"exporter": "dynamo"})
    assert result.export.evidence["edge_probes"] >= 3
    assert check_export(result.exported_path, result.references).status == "passed"
    assert check_fix(result.fixed_path, result.references, result.exported_path).status == "passed"


def test_edge_values_that_break_what_an_operator_needs_are_set_aside(tmp_path):
    np.savez(tmp_path / "sample.npz", x=np.float32([0.5, -0.2, 0.1]), edges=np.linspace(-1, 1, 9, dtype=np.float32))
    result = convert(
        module_of(torch.bucketize), {"x": [3], "edges": [9]}, build=False, data=str(tmp_path / "sample.npz")
    )
    assert result.export.evidence["edge_probes_set_aside"] and result.export.evidence["edge_probes"]


class Offset(nn.Module):
    """PyTorch loses most digits to an offset that the norm takes out again. The folded convolution loses none."""

    def __init__(self, offset):
        super().__init__()
        self.convolution, self.norm = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8)
        self.convolution.bias.data.fill_(offset)
        self.norm.running_mean.fill_(offset)

    def forward(self, x):
        return self.norm(self.convolution(x))


@pytest.mark.parametrize("offset", [1e4, 4e5])
def test_a_rule_is_not_blamed_for_a_result_nearer_to_float64(offset):
    model = Offset(offset).eval()
    result = convert(model, {"x": [1, 3, 16, 16]}, build=False)
    reference = load_references(result.references)[0]
    (got,), (want,) = GraphRunner(result.fixed_path).run(reference.inputs()).values(), reference.outputs().values()
    assert result.fired["fold-into-convolution"] and np.abs(got - want).max() > 3e-4
    (exact,) = reference.rounding().exact.values()
    assert np.abs(got - exact).max() < np.abs(want - exact).max() / 100
    assert result.fix.check.figures["compared"] >= len(typical(load_references(result.references)))


def test_float64_that_matters_is_refused_at_its_line():
    def gaps(t):
        seconds = t.double() / 1000
        return (seconds[1:] - seconds[:-1]).float()

    with pytest.raises(ConversionError, match=r"t\.double\(\)"):
        convert(module_of(gaps), TIMES, build=False)


def test_a_model_that_needs_one_full_row_converts_with_dynamic_frames():
    def pooled(x, lengths):
        assert lengths.max() == x.shape[1]
        return (x * (torch.arange(x.shape[1]) < lengths[:, None])).sum(1) / lengths

    inputs = {"x": ["batch", "frames"], "lengths": {"shape": ["batch"], "dtype": "int64", "length_of": "frames"}}
    result = convert(module_of(pooled), inputs, {"batch": (1, 2, 4), "frames": (1, 10, 50)}, build=False)
    assert not result.export.evidence["sizes_where_the_model_raises"]
    result.assert_right_at({"x": np.ones((2, 7), np.float32), "lengths": np.int64([3, 7])})


def test_a_failed_export_keeps_its_graph_and_the_input_that_shows_the_fault(tmp_path):
    config = config_for({"file": [4, 64]}, export={"exporter": "dynamo"})
    with pytest.raises(ConversionError):
        export_model(config, tmp_path / "m.onnx", tmp_path / "m.npz", mistranslated(*FAULTS["a threshold"][1:]))
    with np.load(tmp_path / "m.failing_input.npz") as kept:
        got = GraphRunner(tmp_path / "m.onnx").run({"file": kept["file"]})["output"]
        assert (kept["expected/output"] == (kept["file"] > np.float32(0.377))).all()
        assert (got != kept["expected/output"]).any()


def test_the_padded_graph_is_the_one_that_is_checked(monkeypatch):
    pad = padded_outputs._pad_graph
    monkeypatch.setattr(padded_outputs, "_pad_graph", lambda g, i, axis, rows, rank: pad(g, i, axis, rows - 1, rank))
    with pytest.raises(ConversionError, match="once its outputs are padded"):
        exported(module_of(lambda x: x[x > 0]), {"x": [8]}, export={"pad_outputs": 8})


class Slow(nn.Linear):
    pause = 0.0

    def forward(self, x):
        time.sleep(self.pause)
        return super().forward(x)


def test_the_evidence_does_not_depend_on_how_fast_the_machine_is():
    def evidence(pause):
        model = Slow(512, 512).eval()
        model.pause = pause
        dims = {"batch": (1, 4, 4000)}
        return exported(model, {"x": ["batch", 512]}, dims, verify={"reference_seconds": 0.02}).export.evidence

    idle = evidence(0)
    assert {"batch": 4000} in idle["shape_only_sizes"] and {"batch": 1} in idle["compared_sizes"]
    assert evidence(0.02) == idle


class NearTies(nn.Module):
    """Two channels differ by about as much as folding the norm changes them."""

    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.convolution, self.norm = nn.Conv2d(3, 2, 1, bias=False), nn.BatchNorm2d(2, eps=1e-12)
        self.convolution.weight.data[1] = self.convolution.weight.data[0] * 3
        self.norm.running_var[1] = 9

    def forward(self, x):
        scores = self.norm(self.convolution(x))
        return (scores[:, 0] > scores[:, 1]) & (x[:, 0] > 0.9), scores


def test_a_tie_that_a_rule_turns_is_set_aside_as_in_the_export():
    """Which weights meet such a tie depends on how the CPU rounds."""
    results = (convert(NearTies(seed).eval(), {"x": [1, 3, 8, 8]}, build=False) for seed in range(12))
    result = next(each for each in results if "rounding alone decides" in each.fix.check.summary)
    assert result.fired["fold-into-convolution"]
    assert check_fix(result.fixed_path, result.references, result.exported_path).status == "passed"
