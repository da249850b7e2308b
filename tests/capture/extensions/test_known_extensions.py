"""Models that call a well-known extension, with no setting."""

import pytest
import torch

from pth2trt.pipeline.capture.extensions import comparison
from pth2trt.pipeline.errors import ConversionError
from support.extensions import answer, export, model_of, refused

IMAGE = {"x": {"shape": ["batch", 4, "height", "width"]}}
SIDES = {
    "batch": {"min": 1, "opt": 2, "max": 2},
    **{side: {"min": 4, "opt": 6, "max": 9} for side in ("height", "width")},
}
TOKENS = {"x": {"shape": ["batch", "length", 4, 8]}}
LENGTHS = {"batch": {"min": 1, "opt": 2, "max": 3}, "length": {"min": 1, "opt": 6, "max": 70}}

DEFORMABLE = """
    import torch
    from . import deform_conv_cuda

    class Deform(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, offset, weight):
            if not x.is_cuda:
                raise NotImplementedError
            output, scratch = x.new_empty(x.shape), x.new_empty(0)
            settings = (1, 1, 1, 1, 0, 0, 1, 1, 1, 2, 1)
            deform_conv_cuda.deform_conv_forward_cuda(x, weight, offset, output, scratch, scratch, *settings)
            return output
"""
CALLS = {
    "nets.dcn.deform_conv_cuda:deform_conv_forward_cuda": (
        "from nets.dcn.functions import Deform",
        "Deform.apply(x, x.sin(), torch.arange(16.).view(4, 4, 1, 1))",
        IMAGE,
    ),
    "correlation_cuda:forward": (
        "import correlation_cuda",
        "(correlation_cuda.forward(x, x.cos(), x.new(), x.new(), y := x.new(), 2, 1, 2, 2, 2, 1), y)[1]",
        IMAGE,
    ),
    "spatial_correlation_sampler_backend:forward": (
        "from spatial_correlation_sampler import SpatialCorrelationSampler",
        "SpatialCorrelationSampler(2, 3, padding=1)(x, x.cos())",
        IMAGE,
    ),
    "MultiScaleDeformableAttention:ms_deform_attn_forward": (
        "import MultiScaleDeformableAttention as MSDA",
        "MSDA.ms_deform_attn_forward(x.flatten(2).mT.unflatten(2, (2, 2)), "
        "torch.stack([torch.full((1,), side) for side in x.shape[2:]], 1), torch.tensor([0]), "
        "x[:, :, :2, :4].reshape(-1, 4, 2, 1, 2, 2), x[:, :, :2, :2].reshape(-1, 4, 2, 1, 2), 64)",
        IMAGE,
    ),
    "flash_attn:flash_attn_func": (
        "from flash_attn.flash_attn_interface import flash_attn_func, flash_attn_with_kvcache",
        "flash_attn_func(x, x[:, :, :2], x[:, :, 2:], causal=True, window_size=(3, 0)).view(x.shape[0], -1)",
        TOKENS,
    ),
    "xformers:memory_efficient_attention": (
        "import xformers.ops",
        "xformers.ops.memory_efficient_attention(x, x.cos(), x, xformers.ops.fmha.attn_bias.LowerTriangularMask())",
        TOKENS,
    ),
    "mamba_ssm:selective_scan_fn": (
        "from mamba_ssm.ops.selective_scan_interface import selective_scan_fn",
        "selective_scan_fn(*(y := x.permute(2, 0, 3, 1))[:2], -torch.ones(8, 8), *y[2:], delta_softplus=True)",
        TOKENS,
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_it_builds_with_dynamic_sizes(repo, name):
    imports, call, inputs = CALLS[name]
    repo.write("nets/dcn/__init__.py", "")
    repo.write("nets/dcn/functions.py", DEFORMABLE)
    result = export(
        repo, model_of(call, imports), inputs=inputs, dims=SIDES if inputs is IMAGE else LENGTHS, build=True
    )
    assert [(each.name, each.kind) for each in result.export.stand_ins] == [(name, "built-in")]
    assert result.export.exporter == "dynamo"


OPTIONAL = """
try:
    from flash_attn import flash_attn_func
except ImportError:
    flash_attn_func = None
"""
HEADS = {"x": [1, 3, 2, 4]}
CORRELATE = "(correlation_cuda.forward(x, x, x, x, y := x.new(), 0, 1, 0, 1, 1, 1), y)[1]"


@pytest.mark.parametrize(
    ("imports", "has_it"),
    [(OPTIONAL, "flash_attn_func"), ("import importlib.util", "importlib.util.find_spec('flash_attn')")],
)
def test_a_model_with_a_path_of_its_own_keeps_to_it(repo, imports, has_it):
    assert not export(repo, model_of(f"1 / 0 if {has_it} else x + 1", imports), inputs=HEADS).export.stand_ins


def test_a_model_with_a_path_of_its_own_for_a_compiled_module_keeps_to_it(repo):
    top = "try:\n    from mmcv._ext import nms\nexcept ImportError:\n    nms = torch.neg"
    repo.write("mmcv/__init__.py", "")
    assert answer(export(repo, model_of("nms(x)", top)), 2, 3) == [-2, -3]


def test_a_model_that_catches_the_import_error_of_a_compiled_module_and_needs_it_gets_it(repo):
    top = "try:\n    import correlation_cuda\nexcept ImportError:\n    pass"
    assert export(repo, model_of(CORRELATE, top), inputs=HEADS).export.stand_ins


@pytest.mark.parametrize(("module", "function"), [("flash_attn", "flash_attn_func"), ("correlation_cuda", "forward")])
def test_a_file_of_the_users_with_the_name_of_an_extension_is_left_alone(repo, module, function):
    repo.write(f"{module}.py", f"def {function}(q, k, v): return q + k + v")
    result = export(repo, model_of(f"{module}.{function}(x, x, x)", f"import {module}"), inputs=HEADS)
    assert not result.export.stand_ins and set(result.ops) == {"Add"}


def test_a_model_that_catches_the_import_error_and_needs_the_kernel_gets_it(repo):
    result = export(repo, model_of("flash_attn_func(x, x, x)", OPTIONAL), inputs=HEADS)
    assert [each.name for each in result.export.stand_ins] == ["flash_attn:flash_attn_func"]


@pytest.mark.parametrize(
    ("module", "call"),
    [
        ("mmcv._ext", "deform_conv_forward(x, W, x, y := x.clone(), x, x, 1, 1, 1, 1, 0, 0, 1, 1, 1, 1, 1) or y"),
        ("mmcv.dcn._ext", "dcn_v2_forward(x, W, W[0, :, 0, 0], x, x[:, :1], 1, 1, 1, 1, 0, 0, 1, 1, 1)"),
    ],
)
def test_extensions_of_one_name_are_told_apart(repo, module, call):
    repo.write("mmcv/dcn/__init__.py", "")
    top = f"import importlib\next = importlib.import_module('{module}')\nW = torch.ones(2, 2, 1, 1)"
    (used,) = export(repo, model_of(f"ext.{call}", top), inputs={"x": [1, 2, 3, 3]}).export.stand_ins
    assert used.name == f"{module}:{call.partition('(')[0]}"


def test_a_module_is_not_taken_for_an_extension_by_a_common_name_alone(repo):
    assert "No module named '_ext'" in refused(repo, model_of("_ext.other(x)", "import _ext"))


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("flash_attn.flash_attn_with_kvcache(x, x, x)", "flash_attn.flash_attn_with_kvcache is used here"),
        ("flash_attn.flash_attn_func(x, x, x, dropout_p=0.1)", "does not support dropout_p"),
    ],
)
def test_what_has_no_stand_in_is_refused_at_its_line(repo, call, said):
    text = refused(repo, model_of(call, "import flash_attn"), inputs=HEADS)
    assert said in text and call in text and '"net:Net.forward": standins.py:' in text


# With no GPU to be had, these kernels are written for the CPU, and the comparison is pointed there.
INSTALLED = """
    import torch

    def flash_attn_func(q, k, v, causal=False):
        assert q.dtype == torch.float16
        q, k, v = (torch.from_numpy(x.numpy()).float().transpose(1, 2) for x in (q, k, v))
        return (((q @ k.mT) * {scale}).softmax(-1) @ v).transpose(1, 2).half()
"""


def with_kernel_in(folder, repo, monkeypatch, scale):
    repo.write(f"{folder}/flash_attn/__init__.py", "from .flash_attn_interface import flash_attn_func")
    repo.write(f"{folder}/flash_attn/flash_attn_interface.py", INSTALLED.format(scale=scale))
    monkeypatch.syspath_prepend(repo.folder / folder)
    model = model_of("flash_attn_func(x, x.cos(), x, causal=False)", "from flash_attn import flash_attn_func")
    return export(repo, model, inputs=HEADS).export.stand_ins[0].detail


@pytest.mark.parametrize(
    ("device", "scale", "said"),
    [
        ("cpu", 0.5, "within"),
        (None, 1, "there is no GPU"),
        ("cpu", "(1 / 0)", "the real kernel raised ZeroDivisionError"),
    ],
)
def test_an_installed_kernel_is_stood_in_for_and_compared(repo, monkeypatch, device, scale, said):
    monkeypatch.setattr(comparison, "kernel_device", lambda: device)
    assert said in with_kernel_in("site-packages", repo, monkeypatch, scale)
    import net

    assert net.flash_attn_func.__module__ == "flash_attn.flash_attn_interface"
    assert "is_cuda" not in vars(torch.Tensor)


@pytest.mark.parametrize(("folder", "device"), [("site-packages", "cpu"), ("vendored", None)])
def test_a_kernel_that_computes_something_else_is_an_error(repo, monkeypatch, folder, device):
    monkeypatch.setattr(comparison, "kernel_device", lambda: device)
    with pytest.raises(ConversionError, match="flash_attn:flash_attn_func differs from the real kernel"):
        with_kernel_in(folder, repo, monkeypatch, 1)


def test_a_kernel_that_writes_its_answer_is_compared_by_what_it_wrote(repo, monkeypatch):
    monkeypatch.setattr(comparison, "kernel_device", lambda: "cpu")
    kernel = "def forward(a, b, _, __, out, *rest): out.resize_(1, 1, 2, 4).copy_((a * b).sum(1))"
    monkeypatch.syspath_prepend(repo.write("site-packages/correlation_cuda.py", kernel).parent)
    with pytest.raises(ConversionError, match=r"differs from the real kernel by 6\.7e-01"):
        export(repo, model_of(CORRELATE, "import correlation_cuda"), inputs=HEADS)
