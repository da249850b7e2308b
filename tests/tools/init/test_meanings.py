"""What `init` says of each input: which are optional, and what their numbers mean."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from pth2trt.pipeline.config import load_config
from pth2trt.pipeline.config.profile import Dim
from pth2trt.pipeline.config.user_code import resolve
from pth2trt.pipeline.tools.init import write_config

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
NETS = """
from typing import Optional
import torch
from torch import nn

def stock(kind, **settings):
    import transformers
    sizes = dict(vocab_size=50, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, max_position_embeddings=40)
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes, **settings))

class ByKeyword(nn.Module):
    def __init__(self):
        super().__init__()
        self.bert = stock("bert")
    def forward(self, **inputs):
        return self.bert(**inputs).pooler_output

class PassedOn(ByKeyword):
    def forward(self, input_ids, attention_mask=None, **others):
        return self.bert(input_ids, attention_mask, **others).pooler_output

class Pairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.places, self.words, self.types = nn.Embedding(20, 4), nn.Embedding(50, 4), nn.Embedding(3, 4)
    def forward(self, ids, token_type_ids: Optional[torch.Tensor] = None):
        x = self.words(ids.reshape(-1, ids.shape[1]).long())
        return x if token_type_ids is None else x + self.types(token_type_ids)

class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = nn.GRUCell(4, 6)
    def forward(self, x, state=None, gain=1.0, steps: int | None = None, return_all=None, size=(2, 2)):
        return self.cell(x, state)

class Attends(nn.Module):
    def __init__(self, ones_pad):
        super().__init__()
        self.ones_pad, self.attention = ones_pad, nn.MultiheadAttention(8, 2, batch_first=True)
    def forward(self, x, mask):
        return self.attention(x, x, x, key_padding_mask=mask.bool() == self.ones_pad)[0]

class Speech(nn.Module):
    def __init__(self, frames=None):
        super().__init__()
        self.frames, self.layer = frames, nn.Linear(5, 4)
    def forward(self, x, lengths):
        real = torch.arange(self.frames or int(lengths.max())) < lengths[:, None]
        return self.layer(x) * real.reshape(len(x), x.shape[1], 1).expand_as(x[:, :, :1])

# Ultralytics' classes, as far as their shape goes.
class BaseModel(nn.Module):
    __module__ = "ultralytics.nn.tasks"
    def __init__(self):
        super().__init__()
        self.model, self.args = nn.Sequential(nn.Conv2d(3, 6, 32, 32)), {"imgsz": 320}
    def forward(self, x, *args, **kwargs):
        raw = self.model(x)
        return raw.flatten(2).sigmoid(), {"feats": [raw]}

class Model(nn.Module):
    __module__ = "ultralytics.engine.model"
    def __init__(self):
        super().__init__()
        self.model = BaseModel()
"""


@pytest.fixture
def init(repo, monkeypatch):
    monkeypatch.chdir(repo.folder)
    repo.write("nets.py", NETS)

    def run(source, **options):
        warnings = write_config(source, Path("model.yaml"), force=True, **options).warnings
        config = load_config("model.yaml")
        return {spec.name: spec for spec in config.profile.inputs}, " ".join(w.message for w in warnings), config

    return run


@pytest.mark.parametrize(("source", "kwargs"), [("stock", ["kind=bert"]), ("ByKeyword", []), ("PassedOn", [])])
def test_bert_takes_all_that_its_tokenizer_gives(init, source, kwargs):
    inputs, _, config = init(f"nets.py:{source}", kwargs=kwargs)
    assert {name: spec.range or spec.kind for name, spec in inputs.items()} == {
        "input_ids": (0, 49),
        "attention_mask": "mask",
        "token_type_ids": (0, 1),
    }
    assert config.profile.dims["length"] == Dim(1, 40, 40)


@pytest.mark.parametrize("kwargs", [["kind=gpt2"], ["kind=roberta", "type_vocab_size=1"]])
def test_token_types_stay_out_where_the_model_has_none(init, kwargs):
    inputs, warnings, _ = init("nets.py:stock", kwargs=kwargs)
    assert list(inputs) == ["input_ids", "attention_mask"]
    assert warnings.count("left out") == 1 and "token_type_ids" in warnings and "use_cache" not in warnings


@pytest.mark.parametrize("shapes", [[], ["1x12:int32"]])
def test_each_input_gets_the_range_of_its_own_table(init, shapes):
    inputs, warnings, _ = init("nets.py:Pairs", shapes=shapes)
    assert {name: spec.range for name, spec in inputs.items()} == {"ids": (0, 49), "token_type_ids": (0, 2)}
    assert "left out" not in warnings


def test_an_optional_tensor_is_named(repo, init):
    inputs, warnings, _ = init("nets.py:Recurrent")
    said = "the optional input state is left out"
    assert list(inputs) == ["x"] and said in warnings and said in (repo / "model.yaml").read_text()
    inputs, warnings, _ = init("nets.py:Recurrent", shapes=["state=batch,6"])
    assert list(inputs) == ["x", "state"] and "left out" not in warnings


@pytest.mark.parametrize(
    ("parameter", "is_named"),
    [
        ("extra: Optional[tuple] = None", True),
        ("extra: 'tuple[torch.Tensor, torch.Tensor] | None' = None", True),
        ("*, extra: Any = None", True),
        ("extra=(None, None)", True),
        ("extra=torch.zeros(1)", True),
        ("extra: Optional[list[int]] = None", False),
        ("extra: torch.dtype | None = None", False),
        ("extra: Optional[Callable[[torch.Tensor], torch.Tensor]] = None", False),
    ],
)
def test_which_parameters_could_be_tensors(repo, init, parameter, is_named):
    code = f"""
        from typing import Any, Callable, Optional
        import torch
        class Net(torch.nn.Module):
            def forward(self, x=None, {parameter}):
                return x + 1
    """
    repo.write("other.py", code)
    assert ("the optional input extra is left out" in init("other.py:Net", shapes=["image=1x4"])[1]) == is_named


def test_an_optional_tensor_of_torchscript_is_named(repo, init):
    torch.jit.script(torch.nn.GRUCell(4, 6)).save(repo / "m.ts")
    assert "the optional input hx is left out" in init("m.ts")[1]


@pytest.mark.parametrize(("ones_pad", "kind"), [("true", "padding"), ("false", "mask")])
def test_the_model_shows_which_way_its_mask_goes(init, ones_pad, kind):
    shapes = ["x=batch,length,8"]
    assert init("nets.py:Attends", kwargs=[f"ones_pad={ones_pad}"], shapes=shapes)[0]["mask"].kind == kind


@pytest.mark.parametrize(("kwargs", "axis"), [([], "length"), (["frames=32"], "32")])
def test_lengths(init, kwargs, axis):
    inputs, _, _ = init("nets.py:Speech", kwargs=kwargs)
    assert str(inputs["x"].shape[1]) == inputs["lengths"].length_of == axis


def test_yolo(init):
    inputs, _, config = init("nets.py:Model")
    assert (inputs["x"].shape, inputs["x"].range) == (("batch", 3, "height", "width"), (0, 1))
    assert config.profile.dims["height"] == Dim(160, 320, 640, 32)
    assert config.outputs == {"0": "output0"}
    assert init("nets.py:Model", shapes=["1,3,height,width"])[2].profile.dims["width"] == Dim(160, 320, 640, 32)


def test_token_ids_of_an_onnx_file(repo, init):
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["": 20]>
        g (int32[n,t] ids, int64[n] ids_lengths, int64[n,t] attention_mask, int64[n] voice, int64[n] step, bool flag)
            => (float[n,t,4] y, float[4,n] z) {
            wide = Cast<to = 7>(ids)
            scale = Constant<value = float {0.5}>()
            table = DequantizeLinear(words, scale)
            y = Gather(table, wide)
            z = If(flag) <
                then_branch = a () => (float[4,n] one) { one = Gather<axis = 1>(voices, voice) },
                else_branch = b () => (float[4,n] two) { two = Gather<axis = 1>(fewer, voice) }>
        }""")
    weights = {
        "words": np.ones((70, 4), "int8"),
        "voices": np.ones((4, 9), "float32"),
        "fewer": np.ones((4, 6), "float32"),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, repo / "m.onnx")
    inputs, warnings, _ = init("m.onnx")
    assert (inputs["ids"].range, inputs["voice"].range) == ((0, 69), (0, 5))
    assert (inputs["ids_lengths"].length_of, inputs["attention_mask"].kind) == ("t", "mask")
    assert warnings.count("indexes no table") == 1 and "`step` indexes no table" in warnings


def test_token_ids_of_an_exported_program(repo, init):
    examples = tuple(torch.zeros(2, 5, dtype=torch.int32) for _ in range(2))
    torch.export.save(torch.export.export(resolve("nets.py:Pairs", repo.folder)(), examples), repo / "m.pt2")
    assert [spec.range for spec in init("m.pt2")[0].values()] == [(0, 49), (0, 2)]
