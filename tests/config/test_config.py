import pickle
import subprocess
import sys
import typing

import numpy as np
import pytest

from pth2trt.pipeline.config import Config, load_config
from pth2trt.pipeline.config.inputs_section import DType
from pth2trt.pipeline.config.profile import Dim, TensorSpec
from pth2trt.pipeline.errors import InputError
from pth2trt.pipeline.graph.arrays import BF16
from support.repos import refusal

CONFIG = """\
name: detector
model:
  factory: nets/net.py:Net
  kwargs: {eps: 0.001, pretrained: false, weights: null}
  weights: runs/best.pth
inputs:
  image: {shape: [batch, 3, max_side, 224], dtype: float32, range: [-1, 1]}
  ids:
    shape: [batch, max_side/8]
    dtype: int64
dims:
  batch: {min: 1, opt: 4, max: 16}
  max_side: {min: 256, opt: 512, max: 1024, step: 32}
outputs: [boxes, scores]
data: samples.npz
precision: [fp16, int8]
"""


def read(tmp_path, text):
    (tmp_path / "model.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config(tmp_path / "model.yaml")


def test_a_full_config(tmp_path):
    config = read(tmp_path, CONFIG)
    assert config.profile.inputs == (
        TensorSpec("image", ("batch", 3, "max_side", 224), "float32", (-1, 1)),
        TensorSpec("ids", ("batch", "max_side/8"), "int64"),
    )
    assert config.profile.dims == {"batch": Dim(1, 4, 16), "max_side": Dim(256, 512, 1024, 32)}
    assert (config.name, config.outputs, config.precision) == ("detector", ("boxes", "scores"), ("fp16", "int8"))
    assert config.model.kwargs == {"eps": 0.001, "pretrained": False, "weights": None}
    assert config.path(config.model.weights) == tmp_path / "runs/best.pth"
    assert str(config.where("inputs", "ids", "dtype")) == "model.yaml:10"
    assert str(config.where("model", "call")) == "model.yaml:2"
    assert pickle.loads(pickle.dumps(config)) == config


def test_the_smallest_config(tmp_path):
    config = read(tmp_path, "model: {factory: 'a.b:C.make'}\ninputs: {x: {shape: []}}\nexport:\n")
    assert (config.name, config.precision, config.export.opset, config.data) == ("model", ("fp32",), 20, None)
    assert not config.states("precision")


def test_a_mapping_reads_as_a_file_does(tmp_path):
    config = read(tmp_path, CONFIG)
    assert Config.from_dict(config.document.value, tmp_path) == config
    live = Config.from_dict({"inputs": {"feats.0": (1, 2)}, "outputs": {0: "first", "aux.mask": "mask"}})
    assert live.outputs == {"0": "first", "aux.mask": "mask"} and live.where("inputs") is None


@pytest.mark.parametrize(
    "retype",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.encode("utf-16"),
        lambda text: ("# für Jetson\n" + text).encode("cp1252"),
        lambda text: text.replace("  ", "\xa0\xa0"),
        lambda text: f"```yaml\n{text}```\n",
        lambda text: f"---\n{text}...\n---\n",
    ],
)
def test_however_it_was_saved(tmp_path, retype):
    assert read(tmp_path, retype(CONFIG)) == read(tmp_path, CONFIG)


@pytest.mark.parametrize(
    ("usual", "typed"),
    [
        ("runs/best.pth", "runs\\best.pth"),
        ("nets/net.py:Net", "nets\\net.py::Net()"),
        ("0.001", "1e-3"),
        ("false", "No"),
        ("null", "None"),
        ("[fp16, int8]", "[FP16, INT8]"),
        ("[fp16, int8]", "half, Int8, float16"),
        ("float32", "float"),
        ("int64", "torch.Long"),
        ("[-1, 1]", "[\N{MINUS SIGN}1, 1.0]"),
        ("[batch, 3, max_side, 224]", "batchx3xmax_sidex224"),
        ("[batch, 3, max_side, 224]", "batch × 3 × max_side × 224"),
        ("[batch, 3, max_side, 224]", "[batch, '3', max_side, 7*32]"),
        ("[batch, max_side/8]", "(batch, max_side / 8)"),
        ("[batch, max_side/8]", "!!python/tuple [batch, max_side/8]"),
        ("{min: 1, opt: 4, max: 16}", "[1, 4, 016]"),
        ("{min: 1, opt: 4, max: 16}", "{<<: &usual {min: 1, max: 8}, opt: 4, max: 16}"),
        ("1024", "1_024"),
        ("samples.npz", "{files: [samples.npz]}"),
    ],
)
def test_however_it_was_typed(tmp_path, usual, typed):
    assert read(tmp_path, CONFIG.replace(usual, typed)) == read(tmp_path, CONFIG)


@pytest.mark.parametrize("typed", ["1x3x224x224", "[1x3x224x224]", "(1, 3, 224, 224)", "1 3 224 224", "1,3,224,224"])
def test_a_shape_alone(tmp_path, typed):
    assert read(tmp_path, f"model: m.onnx\ninputs:\n  x: {typed}").profile.inputs[0].shape == (1, 3, 224, 224)


@pytest.mark.parametrize(("typed", "size"), [("480x640", (480, 640)), ("[480, 640]", (480, 640)), ("256", (256,))])
def test_an_image_size(tmp_path, typed, size):
    assert read(tmp_path, CONFIG.replace("samples.npz", f"{{images: a, resize: {typed}}}")).data.resize == size


@pytest.mark.parametrize("name", ["1.10", "007", "2024-01-02", "no"])
def test_a_name_stays_as_typed(tmp_path, name):
    assert read(tmp_path, CONFIG.replace("detector", name)).name == name


@pytest.mark.parametrize(
    ("usual", "typed", "line", "said"),
    [
        ("  weights:", "  wieghts:", 5, "did you mean `weights`?"),
        ("  weights:", "  checkpoint:", 5, "did you mean `weights`?"),
        ("  weights:", "weights:", 5, "`weights` belongs under `model`"),
        ("  factory:", "  factroy:", 3, "did you mean `factory`?"),
        ("  factory: nets/net.py:Net", "", 2, "needs a `factory` or a `file`"),
        ("nets/net.py:Net", "torchvision.models.resnet18", 3, "such as torchvision.models:resnet18"),
        ("  weights:", "  file:", 2, "both `factory` and `file`"),
        ("runs/best.pth", '"runs\\best.pth"', 5, "backslash starts an escape"),
        ("runs/best.pth", '"C:\\Users\\me.pth"', 5, "backslash starts an escape"),
        ("  weights", "\tweights", 5, "indent with spaces"),
        ("data: samples.npz", "name: again", 15, "repeated: it is also on line 1"),
        ("samples.npz", "*.npz", 15, "in quotes"),
        ("samples.npz", "!!python/name:os.getcwd ''", 15, "tag"),
        ("samples.npz", "{files: a.npz, mean: 0.5}", 15, "applies only to `images`"),
        ("samples.npz", "{images: a, std: 0}", 15, "greater than 0"),
        ("[boxes, scores]", "[boxes, scores", 14, "not valid YAML"),
        ("[boxes, scores]", "[boxes, boxes]", 14, "names `boxes` twice"),
        ("[fp16, int8]", "16", 16, "fp16 or bf16"),
        ("[fp16, int8]", "[fp16, int4]", 16, "not 'int4'"),
        ("int64", "int", 10, "int32 or int64"),
        ("[batch, 3,", "[-1, 3,", 7, "must name the size that varies"),
        ("[batch, 3,", "[batch, 0,", 7, "at least 1"),
        ("[batch, 3,", "[bacth, 3,", 7, "did you mean `batch`?"),
        ("[batch, max_side/8]", "3*224*224", 8, "ambiguous"),
        ("max_side/8", "max_side**2", 9, "is not a size"),
        ("max_side/8", "batch-2", 9, "is -1 at batch=1"),
        ("max_side/8", "8/(batch-1)", 9, "divides by zero"),
        ("[-1, 1]", "[1, -1]", 7, "lower bound first"),
        ("[-1, 1]", "[0,5, 1]", 7, "a point for decimals"),
        ("float32, range", "uint8, range", 7, "within [0, 255] for uint8"),
        ("opt: 4", "opt: 40", 12, "min <= opt <= max"),
        ("opt: 4", "opt:4", 12, "space after the colon"),
        ("min: 1,", "min: yes,", 12, "must be a number"),
        ("max: 1024", "max: 1000", 13, "nearest sizes are 992 and 1024"),
        ("detector", "../elsewhere", 1, "cannot be the stem of a file name"),
        ("data: samples.npz", "---\na: 1", 16, "a second one starts here"),
        ("max: 16", "max: 100000", 7, "limit of 2,147,483,648 elements"),
    ],
)
def test_a_mistake_is_told_once_at_its_line(tmp_path, usual, typed, line, said):
    with pytest.raises(InputError) as caught:
        read(tmp_path, CONFIG.replace(usual, typed))
    (mistake,) = caught.value.diagnostics
    assert mistake.where.line == line and said in str(mistake)


def test_all_mistakes_come_in_one_run(tmp_path):
    text = CONFIG.replace("kwargs", "kwarg").replace("3, max_side", "3, side").replace("opt: 4", "opt: four")
    with pytest.raises(InputError) as caught:
        read(tmp_path, text + "export: {opset: 3}\nname: twice")
    assert [mistake.where.line for mistake in caught.value.diagnostics] == [4, 7, 12, 17, 18]


def test_an_unused_dimension_is_left_out_with_a_warning(tmp_path):
    config = read(tmp_path, CONFIG.replace("dims:", "dims:\n  spare: 3"))
    assert "spare" not in config.profile.dims and config.warnings[0].where.line == 12


ALIASES = "a0: &a0 [1, 1, 1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("# " + "x" * 300_000, "256 KiB"),
        ("a: " + "[" * 100_000, "32 levels"),
        (ALIASES, "20,000 values"),
        ("a: &a [*a]", "32 levels"),
        ("a: *b", "undefined alias"),
        ("", "is empty"),
        ("- 1", "not a mapping"),
        (b"PK\3\4\0\0", "not a text file"),
    ],
    ids=range(8),
)
def test_files_that_are_no_config(tmp_path, text, said):
    assert said in refusal(read, tmp_path, text)


def test_reading_a_config_imports_no_numerical_library(tmp_path):
    read(tmp_path, CONFIG)
    code = "import sys, pth2trt.pipeline.config.files as f, pth2trt.pipeline.config as c; c.load_config('model.yaml')"
    code += "; sys.exit(bool({'numpy', 'torch', 'onnx'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_repeated_key_is_told_once_however_many_aliases_share_it(tmp_path):
    path = tmp_path / "net.yaml"
    path.write_text("model: net.py:Net\ninputs:\n  x: &same {shape: [1], shape: [2]}\n  y: *same\n")
    with pytest.raises(InputError) as caught:
        load_config(path)
    assert [mistake.where.line for mistake in caught.value.diagnostics] == [3]


@pytest.mark.parametrize("dtype", typing.get_args(DType))
def test_the_bytes_of_an_item_are_numpys(dtype):
    assert TensorSpec("x", (1,), dtype).item_bytes == (BF16 if dtype == "bfloat16" else np.dtype(dtype)).itemsize
