"""Models as they are written, with no wrapper."""

from collections import namedtuple

import pytest
import torch
from torch import nn

from pth2trt.pipeline.capture.model.output_names import OutputError, choose_outputs
from pth2trt.pipeline.checks.references import load_references
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.store.structure import rebuild
from support.convert import exported, module_of

Pair = namedtuple("Pair", "low high")


def only_reference(result):
    reference = load_references(result.references)[0]
    return reference.inputs(), reference.outputs()


def test_list_dict_keyword_and_constant_arguments_of_another_method():
    class Net(nn.Module):
        def encode(self, feats, batch, *, shift, scale=1):
            return (feats[0] - feats[1]) * batch["gain"] * scale + shift

    inputs = {"shift": [3], "feats.1": [3], "feats.0": [3], "batch.gain": [3]}
    given, outputs = only_reference(exported(Net(), inputs, model={"method": "encode", "call": {"scale": 4}}))
    expected = (given["feats.0"] - given["feats.1"]) * given["batch.gain"] * 4 + given["shift"]
    assert outputs["output"] == pytest.approx(expected)


def test_other_names_go_in_order_and_a_list_parameter_gets_a_list():
    class Net(nn.Module):
        def forward(self, images: list[torch.Tensor], offset):
            (image,) = images
            return image - offset

    given, outputs = only_reference(exported(Net(), {"a": [3], "b": [3]}))
    assert outputs["output"] == pytest.approx(given["a"] - given["b"])


def test_inputs_that_do_not_fit_name_the_signature():
    with pytest.raises(InputError, match=r"Bilinear.forward\(input1, input2\): nothing is given for 'input2'"):
        exported(nn.Bilinear(3, 3, 1), {"x": [3]})


def test_a_model_that_raises_is_bad_input_at_its_line():
    def fails(x):
        return x @ torch.ones(5, 5)

    with pytest.raises(InputError) as caught:
        exported(module_of(fails), {"x": [2, 3]})
    assert caught.value.diagnostics[0].where.text == "return x @ torch.ones(5, 5)"


def test_nested_outputs_keep_their_names_and_can_be_rebuilt():
    def nested(x):
        return {"range": Pair(x - 1, x + 1), "x": x, "twice": [x, None], "label": "a"}

    result = exported(module_of(nested), {"x": ["n", 3]}, {"n": (1, 2, 4)})
    assert [output.name for output in result.exported.graph.output] == ["range.low", "range.high", "x_out", "twice"]
    assert result.export.outputs[0].shape == ("n", 3)
    rebuilt = rebuild(result.export.structure, {"range.low": 1, "range.high": 2, "x_out": 3, "twice": 4})
    assert rebuilt == {"range": (1, 2), "x": 3, "twice": [4, None], "label": "a"}
    assert rebuilt["range"].high == 2


def test_a_live_module_is_exported_in_eval_mode_and_handed_back_as_it_was():
    net = nn.Sequential(nn.Linear(3, 3), nn.Dropout(0.5)).train()
    given, outputs = only_reference(exported(net, {"x": [2, 3]}))
    assert net[1].training
    assert outputs["output"] == pytest.approx(net[0](torch.tensor(given["x"])).detach().numpy())


NAMED, UNNAMED = [("boxes",), ("scores",), ("labels",)], [(0,), (1,), (2,)]


@pytest.mark.parametrize(
    ("paths", "wanted", "expected"),
    [
        (NAMED, ["labels", "boxes"], {("labels",): "labels", ("boxes",): "boxes"}),
        (NAMED, ["a", "scores", "c"], {("boxes",): "a", ("scores",): "scores", ("labels",): "c"}),
        (NAMED, {"scores": "confidence"}, {("scores",): "confidence"}),
        (UNNAMED, ["a", "b"], {(0,): "a", (1,): "b"}),
        (UNNAMED, {"2": "last"}, {(2,): "last"}),
        ([(0, "boxes"), (1, "boxes")], None, {(0, "boxes"): "0.boxes", (1, "boxes"): "1.boxes"}),
    ],
)
def test_choosing_outputs(paths, wanted, expected):
    assert list(choose_outputs(paths, wanted, ["x"]).items()) == list(expected.items())


@pytest.mark.parametrize(
    ("wanted", "message"),
    [(["score"], "Did you mean 'scores'"), (["scores", "box", "labels"], "no output 'box'"), ({"boxes": "x"}, "input")],
)
def test_a_name_that_could_land_on_the_wrong_tensor_is_refused(wanted, message):
    with pytest.raises(OutputError, match=message):
        choose_outputs(NAMED, wanted, ["x"])


@pytest.mark.slow
def test_hugging_face_outputs_by_name_with_a_cache():
    import transformers

    config = transformers.GPT2Config(vocab_size=20, n_embd=8, n_layer=1, n_head=2, n_positions=16)
    inputs = {"input_ids": {"shape": [1, "n"], "dtype": "int64", "range": [0, 19]}}
    result = exported(transformers.GPT2LMHeadModel(config), inputs, {"n": (1, 4, 9)})
    assert result.export.outputs[0].name == "logits"
    assert len(result.export.outputs) == 3
