"""Autocast, pinned attention kernels, and operators of `torch.library`."""

from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest
import torch

from pth2trt.pipeline.capture.extensions.gpu_modes import without_gpu_modes
from pth2trt.pipeline.errors import ConversionError
from support.convert import exported, module_of
from support.extensions import export, model_of

ATTEND = "torch.nn.functional.scaled_dot_product_attention(x, x, x)"
PINNED = "torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.EFFICIENT_ATTENTION)"


@pytest.mark.parametrize(
    ("function", "warned"),
    [
        ("def f(x):\n    with torch.autocast(x.device.type):\n        return x @ x", "autocast"),
        ("@torch.cuda.amp.autocast()\ndef f(x): return x @ x", "autocast"),
        ("@torch.autocast('cuda', enabled=False)\ndef f(x): return x @ x", None),
        (f"def f(x):\n    with {PINNED}:\n        return {ATTEND}", "attention kernel"),
        (f"@torch.backends.cuda.sdp_kernel(False, False, True)\ndef f(x): return {ATTEND}", "attention kernel"),
    ],
)
def test_modes_for_the_gpu_are_switched_off(repo, function, warned):
    result = export(repo, model_of("f(x)", function), inputs={"x": [1, 2, 4, 4]})
    found = [warning for warning in result.export.warnings if "switched off" in warning.message]
    assert [(warned in warning.message, warning.where.file) for warning in found] == [(True, "net.py")] * bool(warned)
    assert result.exported.graph.output[0].type.tensor_type.elem_type == onnx.TensorProto.FLOAT
    assert result.export.exporter == "dynamo"


def test_another_thread_of_the_caller_keeps_its_autocast(tmp_path):
    def types():
        with torch.autocast("cpu", torch.bfloat16):
            inside = torch.eye(2) @ torch.eye(2)
        return inside.dtype, (torch.eye(2) @ torch.eye(2)).dtype

    with without_gpu_modes(tmp_path, []), ThreadPoolExecutor(1) as other:
        assert types() == (torch.float32, torch.float32)
        assert other.submit(types).result() == (torch.bfloat16, torch.float32)


@torch.library.custom_op("tests::halves", mutates_args=())
def halves(x: torch.Tensor, scale: float = 2.0) -> torch.Tensor:
    left, right = x.chunk(2, -1)
    return left * right * scale


@torch.library.custom_op("tests::bump", mutates_args=("x",), device_types="cpu")
def bump(x: torch.Tensor) -> None:
    x.add_(halves(x).sum(-1, keepdim=True))


@torch.library.custom_op("tests::in_numpy", mutates_args=())
def in_numpy(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() + 1)


LIBRARY = torch.library.Library("tests", "FRAGMENT")
LIBRARY.define("rows(Tensor x, *, int times) -> Tensor")
LIBRARY.impl("rows", lambda x, *, times: x.cumsum(0) * times, "CPU")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: halves(x, scale=3.0) + halves(x),
        lambda x: (bump(y := x.sin()), y)[1],
        lambda x: torch.ops.tests.rows(x, times=3),
    ],
    ids=["custom_op", "in place and nested", "Library.impl"],
)
def test_an_operator_is_traced_through_its_kernel(function):
    result = exported(module_of(function), {"x": ["batch", 4]}, {"batch": (1, 2, 8)})
    assert "library-operators" in result.fired
    result.assert_right_at({"batch": 1}, {"batch": 7})


def test_a_kernel_that_cannot_be_traced_is_refused_at_its_line():
    with pytest.raises(ConversionError, match=r"x\.numpy\(\) \+ 1"):
        exported(module_of(in_numpy), {"x": [2, 4]})
