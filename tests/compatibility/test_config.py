"""Every key of the config, and every way to spell it, reads to the values that the release read."""

import codecs
import json
from dataclasses import astuple
from pathlib import Path

import pytest

import pth2trt

# The one private name in these tests: no public call shows every value that was read.
from pth2trt.pipeline.config import load_config

SCHEMA = Path(pth2trt.__file__).parents[2] / "docs/pth2trt.schema.json"
SECTIONS = ("model", "data", "export", "fix", "build", "calibration", "verify")
LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "maxItems", "pattern")

FILE = "model:\n  factory: net.py:Net\n  args: [für, 5 €]\ninputs:\n  x: [2]\n"
MODEL, INPUTS = "model: m.onnx\n", "inputs: {x: [2]}\n"
FILES = {
    "UTF-8": FILE.encode(),
    "UTF-8 with a BOM": FILE.encode("utf-8-sig"),
    "UTF-8 with two BOMs": ("\ufeff" + FILE).encode("utf-8-sig"),
    "UTF-16 LE": codecs.BOM_UTF16_LE + FILE.encode("utf-16-le"),
    "UTF-16 BE": codecs.BOM_UTF16_BE + FILE.encode("utf-16-be"),
    "UTF-16 with CRLF": FILE.replace("\n", "\r\n").encode("utf-16"),
    "UTF-32 LE": codecs.BOM_UTF32_LE + FILE.encode("utf-32-le"),
    "Windows-1252": FILE.encode("cp1252"),
    "Windows-1252, one letter": FILE.replace("für, 5 €", "é").encode("cp1252"),
    "Windows-1252, letters that other code pages read otherwise": FILE.replace("5 €", "ñøå ½ œ").encode("cp1252"),
    "a comment in Shift JIS": "# 、モデル\n".encode("shift_jis") + (MODEL + INPUTS).encode(),
    "a comment in GBK": "# 模型配置\n".encode("gbk") + (MODEL + INPUTS).encode(),
    "UTF-8 beyond the BMP": FILE.replace("für", "模型 🙂").encode(),
    "CRLF": FILE.replace("\n", "\r\n"),
    "CR": FILE.replace("\n", "\r"),
    "no last newline": FILE.rstrip(),
    "Ctrl-Z at the end": FILE + "\x1a",
    "no-break spaces": FILE.replace(" ", "\xa0"),
    "zero-width spaces": FILE.replace("model", "mo\u200bdel"),
    "a BOM in the middle": FILE.replace("inputs", "\ufeffinputs"),
    "Markdown fences": f"```yaml\n{FILE}```\n",
    "Markdown fences with CRLF": f"``` \n{FILE}```\n".replace("\n", "\r\n"),
    "document markers": f"---\n{FILE}...\n",
    "empty documents around it": f"---\n---\n{FILE}---\n# nothing\n---\nnull\n",
    "a %YAML 1.1 directive": f"%YAML 1.1\n---\n{FILE}",
    "a %YAML 1.2 directive": f"%YAML 1.2\n---\n{FILE}",
    "all indented": "".join(f"  {line}\n" for line in FILE.splitlines()),
    "a tab after a colon": FILE.replace("factory: ", "factory:\t"),
    "a tab before a comment": FILE.replace("Net\n", "Net\t# ours\n"),
    "tabs inside brackets": FILE.replace(", ", ",\t"),
    "a $schema key": f"$schema: pth2trt.schema.json\n{FILE}",
    "JSON": '{"model":{"factory":"net.py:Net","args":[1e-3,true,null,"\\u00fc"]},"inputs":{"x":[2]}}',
    "just under 256 KiB": MODEL + INPUTS + "#" * 262_000,
}

VALUES = [
    *("", "~", "null", "Null", "NULL", "None", "none", "NONE", "nULL"),
    *("true", "True", "TRUE", "yes", "Yes", "YES", "on", "On", "ON", "y", "Y", "tRUE"),
    *("false", "False", "FALSE", "no", "No", "NO", "off", "Off", "OFF", "n", "N"),
    *("0", "-0", "+7", "-7", "\N{MINUS SIGN}7", "010", "089", "1_000", "1__000", "1_", "_1", "12345678901234567890123"),
    *("0x1F", "0o17", "0b11", "1:30", "1:30.5", "1,000", "١٢"),
    *("1e-3", "1E3", "1e+3", "1.5e3", "1.0e-3", "-1e-3", "1e\N{MINUS SIGN}3", "\N{MINUS SIGN}0.5", "1e999"),
    *("1.", ".5", "-.5", "+.5", "1.10", "01.5", "1_000.5", "1.2.3", "1e", ".", "1/255", "a\N{MINUS SIGN}b"),
    *(".inf", "-.inf", "+.inf", ".Inf", ".INF", ".iNf", ".nan", ".NaN", "-.nan", "inf", "nan"),
    *("2024-01-02", "2024-01-02 03:04:05", "2024-13-45", "=", "<<", "a:b", "a#b", "a # b", "C:\\runs\\best.pth"),
    *("(1, 2)", "(1,)", "(1,2,)", "(0.5, -1e-3)", "(1)", "()", "(a, b)", "(01, 2)", "(1,,2)", "((1, 2), 3)"),
    *("'1e-3'", '"1e-3"', "'yes'", '"None"', "''", "'010'", "'(1, 2)'", "'it''s'", '"a\\tb\\u00fc"'),
    *("|\n      1", "|-\n      1", ">-\n      a\n      b", "a\n      b"),
    *("!!str 1", "!!str yes", "!!str", "!!int 010", "!!int '7'", "!!int 0x1F", "!!float 1", "!!float '1e-3'"),
    *("!!bool yes", "!!bool 'no'", "!!null ''", "!!null None", "! 1", "! '1'"),
    *("!!seq [1]", "!!map {a: 1}", "!!python/tuple [1, 2]", "!!python/tuple\n    - 1\n    - a"),
    *("[]", "{}", "[1, 2,]", "[a: 1]", "{a, b}", "{a: }", "[net.py:Net]", "{a: net.py:Net}", "\n    - 1\n    -"),
    *("{1: a, 010: b, '2': c, -3: d, 1.5: e, 1_0_0: f}", "{yes: a, no: b, on: c, null: d, None: e, ~: f}"),
    *("{1234567890123456789: a}", "{!!str 1: a}", "{? a : 1}", "{name: 1.10}"),
    *("[&a 1e-3, *a]", "[&a [1, 2], *a]", "[&a {b: 1}, *a]", "[&a 1, *a, &a 2, *a]", "[&a '1', *a]", "[&a , *a]"),
    "[&a {b: 1, c: 2}, {<<: *a, c: 3}]",
    "[&a {b: 1, c: 2}, {c: 3, <<: *a}]",
    "[&a {b: 1}, &c {b: 2, d: 3}, {<<: [*a, *c]}]",
    "[&a {b: 1}, &c {b: 2, d: 3}, {<<: *a, <<: *c}]",
    "[&a {b: 1}, &c {<<: *a, d: 2}, {<<: *c, e: 3}]",
    "[&a {b: {c: 1}}, {<<: *a, b: {d: 2}}]",
    "[&a [{b: 1}, {c: 2}], {<<: *a}]",
    *("{<<: {a: 1}}", "{'<<': {a: 1}}", "{<<: []}"),
    "[" * 29 + "1" + "]" * 29,
]

DTYPES = [
    *("float", "fp32", "f32", "single", "half", "fp16", "f16", "double", "fp64", "f64", "long", "i64", "bf16", "i32"),
    *("short", "byte", "u8", "boolean", "int8", "FLOAT16", "torch.Long", "np.int32", "numpy.uint8", "' bool '"),
]
PRECISIONS = [
    *("float", "float32", "f32", "single", "full", "32", "half", "float16", "f16", "bfloat16", "i8", "float8"),
    *("FP16", "fp-16", "fp_16", "FP 16", "torch.float16", "fp16, int8", "bf16; fp8", "fp16,"),
    *("[INT8, 32]", "[half, fp16, int8]", ""),
]
SHAPES = [
    *("1x3x224x224", "1X3", "1 × 3", "1 3 224", "1,3,224", "1; 3", "[1x3x224]", "[1 3 224]", "(1, 3, 224)", "(3,)"),
    *("torch.Size([1, 3])", "'[1, 3]'", "[]", "'()'", "{shape: 4}", "{shape: 1x3}", "[2.0, '3', 7*32, 1_024, 010]"),
    *("batch x 3 x max_side", "batchx3xmax_sidex224", "(batch, max_side / 8)", "batch x max_side / 8"),
    *("[(max_side - 1) / 2 + batch, 2 * batch]", "[max_side//8]", "!!python/tuple [batch, 3]"),
]
KEYS = [
    *(f"name: {name}" for name in ("net", "1.10", "007", "1e3", "1_000", "no", "null", "~", "2024-01-02", "'a b'", "")),
    *(f"precision: {precision}" for precision in PRECISIONS),
    *(f"inputs: {{x: {{shape: [2], dtype: {dtype}}}}}" for dtype in DTYPES),
    *(f"inputs:\n  x: {shape}\ndims: {{batch: [1, 4], max_side: [16, 64]}}" for shape in SHAPES),
    "inputs: {x: {shape: [2], range: [\N{MINUS SIGN}1, 1e3], dtype: }}",
    "inputs: {x: {shape: [2], range: {min: 0, max: 255}, dtype: uint8}}",
    "inputs:\n  x:\n    shape: [2]\n    range: (0, 0.5)",
    "inputs: {0: [2], feats.0: [3], on: [4], y: [5], 1.5: [6]}",
    "inputs: {left: &image {shape: [2], dtype: half}, right: *image, mask: {<<: *image, dtype: bool}}",
    *(
        f"inputs: {{x: [n]}}\ndims:\n  n: {dim}"
        for dim in (
            *("4", "[1, 8]", "[1, 2, 8]", "[2, 4, 8, 2]", "(1, 2, 8)", "[0, 016]", "{min: 32, max: 128, step: 32}"),
            *("{min: '1', opt: 2.0, max: 1e3}", "{min: 1, opt: , max: 4, step: }", "{<<: {min: 1, max: 8}, max: 16}"),
        )
    ),
    "dims: {unused: 3}",
    "<<: {precision: fp16, name: net}",
    *("outputs: a", "outputs: a, b; c", "outputs: [a, 0]", "outputs: {0: a, b.2: c, d: 1}", "outputs: []"),
    *("model: net.py:Net", "model: a.b:C.make", "model: {factory: nets\\net.py::Net()}"),
    "model: {factory: 'net.py : Net'}",
    *("model: runs\\net.pt2", "model: C:\\runs\\net.onnx", "model: {file: net.pt, trust: yes}"),
    "model: {factory: a:B, args: [1, x], kwargs: {a: 1}, weights: ' runs\\best.pth ', weights_key: model.ema}",
    "model: {factory: a:B, ignore_keys: [aux.*, fc.*], method: text.encode, call: {iterations: 12}}",
    "model: {factory: a:B, args: 3, kwargs: , weights: 100, weights_key: 0, ignore_keys: aux.*, method: }",
    *("data: a.npz", "data: [a.npz, b\\c.npz]", "data: data.py:batches", "data: a:b.npz", "data: photos/*.jpg"),
    "data: {files: a.npz, allow_nan: on}",
    "data: {factory: data.py::batches(), args: [1], kwargs: {split: val}}",
    "data: {images: a\\b, resize: 256, crop: [224, 200], interpolation: BICUBIC, channels: BGR}",
    "data: {images: {left: a, right: b}, resize: [480, 640], crop: '224', letterbox: 114}",
    "data: {images: a, scale: 1/255, mean: 0.5, std: [0.2, 0.3, 1]}",
    "data:\n  images: a\n  scale: 1 / 127.5\n  mean: (0.485, 0.456, 0.406)\n  std: 2",
    "data:\ndims:\noutputs:\nexport:\nfix:\nbuild:\ncalibration:\nverify:",
    "export: {opset: 18, exporter: TorchScript, max_variants: 2, lowerings: a.py:B, pad_outputs: 9, timeout: 1e2}",
    "export: {opset: '21', exporter: ' dynamo ', lowerings: [a.py:B, c:D], pad_outputs: {boxes: 100}, timeout: }",
    "fix: {target: TensorRT_RTX, rules: a.py:b, disable: fold-pad}",
    "fix: {target: tensorrt, rules: [a.py:b, c:d], disable: [fold-pad, shifts]}",
    "build: {backend: tensorrt_rtx, io_dtype: Float16, workspace_megabytes: 1_024, optimization_level: 0}",
    "build: {tf32: yes, sparsity: 'true', version_compatible: 1, refit: y, weight_streaming: On}",
    "build: {profiles: [{n: {min: 1, opt: 1, max: 2}}], timing_cache: a.cache, plugins: a.so, dla_core: 0}",
    "build: {compute_capabilities: [8.9, 12.0, '7.5', current], hardware_compatibility: Ampere-Plus, timeout: 60}",
    "build: {compute_capabilities: 8.6, hardware_compatibility: None}",
    "calibration: {samples: 1e2, method: Percentile, percentile: 99.9, weights_only: yes, mask: ~pad, search: off}",
    "calibration: {mask: none, keep: {head.*: fp32, '*': int8, stem: fp16}}",
    "calibration: {mask: None, target: {error: 1e-2, cosine: .99, top1: 1, metric: a.py::b, at_least: -1}}",
    "verify: {probes: 0, seed: 7, reference_megabytes: 0.5, reference_seconds: 10}",
    "verify: {tolerance: {fp16: {error: 1e-2, cosine: 0.9, top1: 0.8, agreement: 0.7}}}",
    "verify: {tolerance: {int8: {outputs: {a: {error: 1, cosine: -1, top1: 0, agreement: 1}}}}}",
]


@pytest.fixture
def read(tmp_path):
    """The config's values that are not defaults, or the error."""

    def read(text):
        (tmp_path / "model.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        try:
            config = load_config(tmp_path / "model.yaml")
        except pth2trt.InputError as error:
            return {"refused": error.diagnostics[0].message}
        sections = {name: getattr(config, name) for name in SECTIONS}
        return {
            "name": config.name,
            "inputs": [(spec.name, spec.shape, spec.dtype, spec.range) for spec in config.profile.inputs],
            "dims": {name: astuple(dim) for name, dim in config.profile.dims.items()},
            "outputs": config.outputs,
            "precision": config.precision,
            **{name: section and section.model_dump(exclude_defaults=True) for name, section in sections.items()},
        }

    return read


def changes(values, plain):
    return {key: value for key, value in values.items() if key not in plain or value != plain[key]}


def test_however_the_file_was_saved(read, assert_as_released):
    plain = read(MODEL + INPUTS)
    facts = {how: changes(read(text), plain) for how, text in FILES.items()}
    assert_as_released("config_files", {"the smallest config": plain, **facts})


def test_yaml_values(read, assert_as_released):
    facts = {}
    for typed in VALUES:
        values = read(f"model:\n  factory: a:B\n  kwargs:\n    value: {typed}\n{INPUTS}")
        facts[repr(typed)] = repr(values["model"]["kwargs"]["value"] if "model" in values else values)
    assert_as_released("config_values", facts)


def test_every_key_with_its_short_forms(read, assert_as_released):
    plain, facts = read(MODEL + INPUTS), {}
    for typed in KEYS:
        rest = [line for line in (MODEL, INPUTS) if not typed.startswith(line.partition(" ")[0])]
        facts[repr(typed)] = changes(read("".join([*rest, typed])), plain)
    assert_as_released("config_spellings", facts)


def test_every_keys_default_choices_and_limits(assert_as_released):
    schema = json.loads(SCHEMA.read_text(encoding="utf-8"))

    def facts(key, node):
        if "$ref" in node:
            yield from facts(key, schema["$defs"][node["$ref"].rpartition("/")[2]])
        if "properties" in node:
            yield f"{key or 'the config'} requires", node.get("required", [])
        for name, inner in node.get("properties", {}).items():
            path = f"{key}.{name}".lstrip(".")
            yield path, f"default {json.dumps(inner['default'])}" if "default" in inner else "a key"
            yield from facts(path, inner)
        for inner in node.get("anyOf", ()):
            yield from facts(key, inner)
        for suffix, inner in (("[]", node.get("items")), (".NAME", node.get("additionalProperties"))):
            if isinstance(inner, dict):
                yield from facts(key + suffix, inner)
        yield from ((f"{key}: {choice}", "a choice") for choice in node.get("enum", ()))
        yield from ((f"{key} {limit}", node[limit]) for limit in LIMITS if limit in node)

    assert_as_released("config_keys", dict(facts("", schema)))
