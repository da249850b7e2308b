"""Each form of model, and each exporter, gives a checked graph whose nodes know their lines."""

import pytest
import torch
from torch import nn

from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.export import check_export
from pth2trt.pipeline.graph.provenance import source_of
from support.convert import convert, exported, module_of

ROWS, DIMS = {"x": ["n", 3]}, {"n": (1, 2, 9)}


def helper(x):
    return x.tanh()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 4), nn.Sigmoid())

    def forward(self, x):
        return helper(self.body(x))


def sources(model):
    return {node.op_type: source_of(node) for node in model.graph.node}


def saved_program(**axes):
    return torch.export.export(Net().eval(), (torch.ones(4, 3),), dynamic_shapes=({0: axes["n"]},) if axes else None)


@pytest.mark.parametrize("exporter", ["dynamo", "torchscript"])
def test_lines_and_modules_survive_to_the_fixed_graph(exporter):
    result = convert(Net(), ROWS, DIMS, build=False, export={"exporter": exporter})
    lines = sources(result.fixed)
    assert result.export.exporter == exporter
    assert (lines["Tanh"].file, lines["Tanh"].text) == ("capture/exporters/test_model_forms.py", "return x.tanh()")
    assert (lines["Sigmoid"].text, lines["Sigmoid"].module) == ("return helper(self.body(x))", "body.1")


@pytest.mark.parametrize("make", [torch.jit.script, lambda net: torch.jit.trace(net, torch.ones(2, 3))])
def test_torchscript_is_sampled(make):
    result = exported(make(Net().eval()), ROWS, DIMS)
    assert (result.export.exporter, result.export.evidence["kind"]) == ("torchscript", "sampled")
    assert sources(result.exported)["Tanh"].text == "return x.tanh()"


def test_a_scripted_branch_stays_a_branch():
    class Branches(nn.Module):
        def forward(self, x):
            if x.size(0) == 1337:
                return x.cos()
            return x.sin()

    exported(torch.jit.script(Branches()), ROWS, {"n": (1, 2, 2000)}).assert_right_at({"n": 1337}, {"n": 5})


def test_a_saved_program_keeps_its_lines():
    result = exported(saved_program(n=torch.export.Dim("n", max=16)), ROWS, DIMS)
    assert sources(result.exported)["Sigmoid"].file == "capture/exporters/test_model_forms.py"


def test_a_saved_program_that_is_narrower_than_the_profile_is_refused():
    with pytest.raises(ConversionError, match="fixed at 4"):
        exported(saved_program(), ROWS, DIMS)
    with pytest.raises(ConversionError, match="exported for other sizes"):
        exported(saved_program(n=torch.export.Dim("n", max=6)), ROWS, DIMS)


@pytest.mark.parametrize(
    ("saved", "taken", "too_many"),
    [
        (torch.export.Dim("n", min=4, max=8), (4, 4, 8), (4, 4, 9)),
        (torch.export.Dim("n", min=4, max=8), (4, 4, 8), (3, 4, 8)),
        (2 * torch.export.Dim("half", max=40), (4, 4, 60, 2), (4, 4, 60)),
    ],
)
def test_a_saved_program_whose_graph_has_no_guards_is_held_to_its_ranges(saved, taken, too_many):
    program = saved_program(n=saved)
    program.example_inputs = None  # without these, `module()` adds no guards on any release
    assert exported(program, ROWS, {"n": taken}).export.exporter == "dynamo"
    with pytest.raises(ConversionError, match="exported for other sizes"):
        exported(program, ROWS, {"n": too_many})


def test_an_onnx_file_is_renamed_and_keeps_only_the_chosen_outputs():
    source = exported(module_of(lambda x: {"a": x.sin(), "b": x.cos()}), {"first": ["rows", 3]}, {"rows": (1, 2, 9)})
    result = exported(source.exported_path, ROWS, DIMS, outputs=["b"])
    assert (dict(result.ops), result.exported.graph.input[0].name) == ({"Cos": 1}, "x")


def test_every_operator_with_no_onnx_form_is_listed():
    @torch.library.custom_op("tests::first", mutates_args=())
    def first(x: torch.Tensor) -> torch.Tensor:
        return x + 1

    @torch.library.custom_op("tests::second", mutates_args=())
    def second(x: torch.Tensor) -> torch.Tensor:
        return x + 2

    first.register_fake(torch.empty_like)
    second.register_fake(torch.empty_like)

    def both(x):
        y = first(x).relu()
        return second(y)

    with pytest.raises(ConversionError) as caught:
        exported(module_of(both), {"x": [3]}, fix={"disable": ["library-operators"]})
    assert [d.where.text for d in caught.value.diagnostics] == ["y = first(x).relu()", "return second(y)"]


def test_the_export_check_fails_on_another_graph():
    one, other = (exported(module_of(function), {"x": [3]}) for function in (torch.sin, torch.cos))
    assert check_export(one.exported_path, one.references).status == "passed"
    assert check_export(other.exported_path, one.references).status == "failed"


def test_modules_keep_their_paths_where_the_blocks_share_an_activation():
    act = nn.Sigmoid()
    model = nn.Sequential(*(nn.Sequential(nn.Linear(3, 3), act) for _ in range(2)))
    nodes = convert(model, ROWS, DIMS, build=False).fixed.graph.node
    assert [source_of(node).module for node in nodes if node.op_type in ("Gemm", "Sigmoid")] == ["0.0", "0", "1.0", "1"]
