"""`model.stubs` and `model.replace`, and the errors that lead to them."""

import json
import sys
import textwrap

import pytest
import torch
import yaml

import pth2trt
from pth2trt.pipeline.config.user_code import resolve
from pth2trt.pipeline.runner.stage import Export
from support.convert import exported
from support.extensions import answer, export, model_of, refused
from support.repos import refusal

FANCY = """
    import torch
    from . import fancy_cuda

    def fancy(x, power=2):
        assert x.is_cuda
        return fancy_cuda.forward(x, power)

    class FancyFunction(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return fancy_cuda.forward(x, 2)

    class Layer(torch.nn.Module):
        def forward(self, x):
            return fancy(x)

    applied = FancyFunction.apply
"""
STAND_INS = """
    import torch

    def fancy(x, power=2):
        return x**power

    def method(self, x):
        return x * x

    class Function(torch.autograd.Function):
        forward = staticmethod(method)

    class Layer(torch.nn.Module):
        forward = method

    LIMIT = 3
"""
STUBS = ["ops.fancy_cuda"]
REPLACE = {"ops.fancy:fancy": "standins.py:fancy"}
USER = model_of("renamed(x)", "from ops.fancy import fancy as renamed")


@pytest.fixture(autouse=True)
def _extension(repo):
    repo.write("ops/__init__.py", "")
    repo.write("ops/fancy.py", FANCY)
    repo.write("standins.py", STAND_INS)


@pytest.mark.parametrize(
    ("imports", "call", "target", "source"),
    [
        ("from ops.fancy import fancy as renamed", "renamed(x)", "ops.fancy:fancy", "fancy"),
        ("from ops.fancy import fancy\nTABLE = {0: fancy}", "TABLE[0](x)", "ops.fancy:fancy", "fancy"),
        ("", "__import__('ops.fancy').fancy.fancy(x)", "ops.fancy:fancy", "fancy"),
        ("from ops.fancy import fancy", "fancy(x)", "ops/fancy.py:fancy", "fancy"),
        ("from ops.fancy import fancy", "fancy(x)", "ops.fancy_cuda:forward", "fancy"),
        ("from ops.fancy import applied", "applied(x)", "ops.fancy:FancyFunction", "Function"),
        ("from ops.fancy import applied", "applied(x)", "ops.fancy:FancyFunction.forward", "method"),
        ("from ops.fancy import Layer\nclass Own(Layer): pass", "Own()(x)", "ops.fancy:Layer", "Layer"),
        ("from ops.fancy import Layer", "Layer()(x)", "ops.fancy:Layer.forward", "method"),
    ],
)
def test_a_replacement_holds_wherever_the_name_went(repo, imports, call, target, source):
    result = export(repo, model_of(call, imports), stubs=STUBS, replace={target: f"standins.py:{source}"})
    assert answer(result, 2, 3) == [4, 9]
    assert [(each.name, each.kind) for each in result.export.stand_ins] == [(STUBS[0], "stub"), (target, "replaced")]


def test_a_replacement_may_lie_beside_the_model_and_call_the_original(repo):
    repo.write("plain.py", "def double(x): return 2 * x")
    source = model_of("double(x)", "from plain import double\ndef more(x): return double(x) + 1")
    assert answer(export(repo, source, replace={"plain:double": "net.py:more"}), 2, 3) == [5, 7]


def test_any_name_can_be_imported_from_a_stub_and_subclassed(repo):
    top = "from apex.normalization.fused import Norm\nimport apex.amp\nclass Own(Norm): pass"
    assert answer(export(repo, model_of("x + 1", top), stubs=["apex"]), 2, 3) == [3, 4]
    assert "apex" not in sys.modules


@pytest.mark.parametrize("use", ["missing.kernel(x)", "x if missing.FLAG else -x"])
def test_nothing_of_a_stub_can_be_used(repo, use):
    text = refused(repo, model_of(use, "import missing"), stubs=["missing"])
    assert "its module is an empty stub" in text and use in text


@pytest.mark.parametrize(
    ("replace", "said"),
    [
        ({"ops.fancy:fancyy": "standins.py:fancy"}, "did you mean `fancy`?"),
        ({"ops.fanzy:fancy": "standins.py:fancy"}, "did you mean `ops.fancy`?"),
        ({"ops.fancy:fancy": "standins.py:nothing"}, "standins.py has no `nothing`"),
        ({"ops.fancy:fancy": "standins.py:LIMIT"}, "not a function or a class"),
        ({**REPLACE, "ops.fancy:Layer": "standins.py:Layer"}, "never uses ops.fancy:Layer"),
        ({**REPLACE, "ops.fancy:applied": "standins.py:fancy"}, "never uses ops.fancy:applied"),
        ({"ops.fancy.fancy": "standins.py:fancy"}, "such as ops.fancy:fancy"),
    ],
)
def test_a_name_that_is_wrong_or_idle(repo, replace, said):
    assert said in refused(repo, USER, stubs=STUBS, replace=replace)


def test_a_stub_that_is_wrong_or_idle(repo):
    assert "has `fancy_cuda`, which has not been imported" in refused(repo, USER, stubs=["fancy_cuda"])
    assert "as `import` does" in refused(repo, USER, stubs=["ops/fancy_cuda.so"])
    result = export(repo, USER, stubs=[*STUBS, "other"], replace=REPLACE)
    assert "the stub `other` was never imported" in [warning.message for warning in result.export.warnings]


def advised(text):
    """The keys in an error's help, and a file with a function for each that squares."""
    keys = yaml.safe_load(textwrap.dedent(text[text.index("\nmodel:") :]))["model"]
    signatures = [line.partition("# ")[2] for line in text.splitlines() if "# def " in line]
    return keys, "".join(f"{signature}: return x * x\n" for signature in signatures)


@pytest.mark.parametrize(
    "source",
    [
        model_of("fused(x)", "import fused_cuda\ndef fused(x): return fused_cuda.run(x)"),
        model_of("fused(x)", "from ops import fused_cuda as ext\ndef fused(x): return ext.run(x)"),
        model_of("fused(x)", "def fused(x):\n    import fused_cuda\n    return fused_cuda.run(x)"),
        model_of("fused(x)", "from ops import broken\ndef fused(x): return broken.run(x)"),
        model_of("fused(x)", "def fused(x: torch.Tensor, n=1):\n    assert x.is_cuda"),
        model_of("fused(x)", "def fused(x):\n    if not x.is_cuda:\n        raise NotImplementedError"),
        model_of("fused(x)", "from jit import fused"),
    ],
    ids=["absolute", "from a package", "inside forward", "does not load", "assert", "raise", "compiled on import"],
)
def test_the_lines_that_an_error_gives_mend_it(repo, source):
    repo.write("ops/broken.so", "no library")
    repo.write(
        "jit.py", "def load(name): raise OSError('CUDA_HOME is not set')\next = load('x')\ndef fused(x): ext.run(x)"
    )
    keys, functions = advised(refused(repo, source))
    repo.write("standins.py", functions)
    sys.modules.pop("net", None)
    assert answer(export(repo, source, **keys), 2, 3) == [4, 9]


def test_only_a_test_that_would_raise_is_told_that_a_tensor_is_on_the_gpu(repo):
    top = """
        import kernels
        def run(x):
            assert x.is_cuda and x.dim() == 1
            if x.is_cuda:
                raise ValueError
            return x if x.is_cuda else kernels.square(x)
    """
    result = export(repo, model_of("run(x)", top), stubs=["kernels"], replace={"kernels:square": "standins.py:fancy"})
    assert answer(result, 2, 3) == [4, 9]


@pytest.mark.parametrize("fails", [False, True])
def test_a_live_module_is_handed_back_as_it_came(repo, fails):
    repo.write("plain.py", "import torch\ndef negate(x): return -x\nclass Layer(torch.nn.Identity): pass")
    repo.write("net.py", model_of("self.layer(self.held(negate(x)))", "from plain import negate"))
    model, negate, layer = (resolve(name, repo.folder) for name in ("net.py:Net", "plain:negate", "plain:Layer"))
    model = model()
    model.held, model.layer = negate, layer()
    replace = {"plain:negate": "standins.py:fancy", "plain:Layer": "standins.py:Layer"}
    before = (list(sys.meta_path), dict(vars(torch.autocast)), set(vars(torch.Tensor)))
    if fails:
        replace["standins:Function"] = "standins.py:fancy"
        assert "never uses" in refusal(exported, model, {"x": [2]}, folder=repo.folder, model={"replace": replace})
    else:
        assert answer(exported(model, {"x": [2]}, folder=repo.folder, model={"replace": replace}), 1, 2) == [1, 256]
    assert model(torch.tensor([1.0, 2.0])).tolist() == [1, 2]
    assert sys.modules["net"].negate is sys.modules["plain"].negate is model.held is negate
    assert (sys.meta_path, dict(vars(torch.autocast)), set(vars(torch.Tensor))) == before


def test_the_keys_count_for_the_cache_only_where_they_are_used(repo):
    def settings(**keys):
        return Export().settings(repo.config(model={"factory": "net.py:Net", **keys}))["model"]

    assert settings() == {"factory": "net.py:Net"}
    assert settings(stubs=STUBS, replace=REPLACE) == {"factory": "net.py:Net", "stubs": STUBS, "replace": REPLACE}


@pytest.mark.slow
def test_the_manifest_lists_them_and_an_edited_stand_in_is_exported_again(repo):
    repo.write("net.py", USER)
    model = {"factory": "net.py:Net", "stubs": STUBS, "replace": REPLACE}
    config = repo.write("model.yaml", json.dumps({"model": model, "inputs": {"x": [2]}}))
    listed = pth2trt.export(config).manifest["stages"]["export"]["details"]["stand_ins"]
    assert listed[1] == {"name": "ops.fancy:fancy", "kind": "replaced", "detail": "standins.py:fancy"}
    repo.write("standins.py", "def fancy(x): raise ValueError('edited')")
    assert "edited" in refusal(pth2trt.export, config)
