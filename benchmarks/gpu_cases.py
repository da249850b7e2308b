"""What qualifies a GPU, in the order in which it runs. No model is imported, so a missing package costs one case."""

import ast
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

import yaml

BENCHMARKS = Path(__file__).resolve().parent
PROJECT = BENCHMARKS.parent
NO_TF32 = "no-tf32"
"""Ends the name of a case that runs with `NVIDIA_TF32_OVERRIDE=0`."""

OPEN_QUESTIONS = {
    "models/wav2vec2:fp16": "was wrong, with a relative error of 1.2",
    "models/rt_detr:fp32": "selected other queries",
    f"models/rt_detr:fp32:{NO_TF32}": "the same, with `NVIDIA_TF32_OVERRIDE=0`",
    "patterns/growing_loop:fp32": "did not finish",
    "branches/value_inside_size:fp32": "does `if-to-where` cure the wrong If?",
    "patterns/scatter_reduce_mean:fp32": "does `long-scatter` make it run?",
    "small/convolutions:fp32": "an error above 1e-4 means TF32, though it is off",
    f"small/convolutions:fp32:{NO_TF32}": "the same, with `NVIDIA_TF32_OVERRIDE=0`",
    "small/log_softmax:fp16": "is it finite below -17?",
    "small/transformer:int8": "int8 products",
    "small/transformer:fp8": "fp8 products",
    "small/transformer:bf16": "bf16",
    "small/convolutions:int8": "int8 convolutions",
    "models/deeplabv3:fp32": "did not finish",
    "models/raft_small:fp32": "did not finish",
    "seeds/two_inputs_dict_output:fp32": "did not finish",
}
"""They run first, so that a minute or two on a GPU answers them."""


@dataclass(frozen=True)
class Case:
    """One engine."""

    name: str
    precision: str
    config: Path | dict
    environment: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TimedModel:
    """Its factory is in gpu_latency_models.py, or it is the seed of its name."""

    inputs: dict[str, dict]
    batch: int
    precisions: tuple[str, ...] = ("fp16",)
    """Most seeds have no layer that could run in int8: it takes 16 channels."""
    reference_megabytes: float = 48
    """pth2trt's first call has the largest batch whose inputs take a small share of this."""


def _input(*shape, **keys):
    return {"shape": ["batch", *shape], "range": [0, 1], **keys}


def _pair(*shape):
    return {"left": _input(*shape), "right": _input(*shape)}


_BOTH = ("fp16", "int8")
TIMED_MODELS = {
    "vit_base": TimedModel({"x": _input(3, 224, 224)}, 8, _BOTH),
    "bert_base": TimedModel({"x": _input(128, dtype="int64", range=[0, 30521])}, 16, _BOTH, 0.125),
    "resnet50": TimedModel({"x": _input(3, 224, 224)}, 16, _BOTH),
    "yolov4_tiny": TimedModel({"image": _input(3, 416, 416)}, 16, _BOTH),
    "concat_volume": TimedModel(_pair(32, 64, 128), 2),
    "cost_volume": TimedModel(_pair(32, 96, 160), 2),
    "cost_volume_narrow": TimedModel(_pair(32, 96, 160), 2),
    "box_decode": TimedModel({"features": _input(8, 80, 80)}, 16),
    "constant_operands": TimedModel({"image": _input(3, 224, 224, dtype="uint8", range=[0, 255])}, 16),
    "pool_adaptive": TimedModel({"x": _input(128, 65, 65)}, 4),
    "pool_indices": TimedModel({"x": _input(64, 112, 112)}, 8),
    "pool_list_kernel": TimedModel({"image": _input(3, 416, 416)}, 16),
    "pool_shape_kernel": TimedModel({"x": _input(3, 224, 224)}, 16),
    "pool_tensor_stride": TimedModel({"x": _input(3, 416, 416)}, 16),
    "two_inputs_dict_output": TimedModel(
        {"audio_signal": _input(80, 1000), "length": _input(dtype="int64", range=[50, 1000])}, 8, _BOTH
    ),
}
"""The slowest to convert come first."""
STEREO_VOLUMES = ("concat_volume", "cost_volume")
EXPORTERS = ("default exporter", "TorchScript exporter")
_NEEDS_NETWORK = {"resnet18", "reranker", "yolo11n_video"}
_SMALL = {"verify": {"timeout": 30}}
"""So that an engine which hangs is found, and perhaps mended, within its case's time."""


def engine_cases():
    """The open questions, then those that take longest. A model's second precision comes late, to reuse its export."""
    cases = {case.name: case for case in (*_timed(), *_examples(), *_corpus(), *_small())}
    later = [name for name in cases if name.startswith("models/") and name.endswith(":fp32")]
    for name in OPEN_QUESTIONS:
        if name.endswith(NO_TF32):
            twin = cases[name.removesuffix(f":{NO_TF32}")]
            cases[name] = replace(twin, name=name, environment={"NVIDIA_TF32_OVERRIDE": "0"})
    return [cases[name] for name in dict.fromkeys([*OPEN_QUESTIONS, *(n for n in cases if n not in later), *later])]


def timed_config(name):
    model, factories = TIMED_MODELS[name], BENCHMARKS / "gpu_latency_models.py"
    return {
        "model": {"factory": f"{factories}:model", "args": [name]},
        "inputs": model.inputs,
        "dims": {"batch": {"min": 1, "opt": model.batch, "max": model.batch}},
        "data": {"factory": f"{factories}:samples", "args": [model.inputs, 4]},
        # Scales do not change an engine's speed, and an untrained model cannot say which layers should stay in fp16.
        "calibration": {"method": "max", "search": False},
        # Few values are checked on the CPU. The timing itself compares the whole batch with PyTorch.
        "verify": {"probes": 0, "reference_seconds": 1, "reference_megabytes": model.reference_megabytes},
    }


def _timed():
    for name, model in TIMED_MODELS.items():
        for precision in reversed(model.precisions):
            yield Case(f"timed/{name}:{precision}", precision, timed_config(name))


def _examples():
    for config in sorted(PROJECT.glob("configs/*.yaml")):
        precisions = yaml.safe_load(config.read_text("utf-8"))["precision"]
        if config.stem not in _NEEDS_NETWORK:
            for precision in [precisions] if isinstance(precisions, str) else precisions:
                yield Case(f"examples/{config.stem}:{precision}", precision, config)


def _corpus():
    for file in sorted(PROJECT.glob("tests/corpus/*/*.py"), key=lambda path: (path.parent.name != "models", path)):
        stated = _constants_in(file, "INPUTS", "DIMS", "REFUSED_AT")
        if "REFUSED_AT" in stated:
            continue
        keys = ("min", "opt", "max", "step")
        dims = {name: dict(zip(keys, sizes, strict=False)) for name, sizes in stated.get("DIMS", {}).items()}
        config = {"model": {"factory": f"{file}:Model"}, "inputs": stated["INPUTS"], "dims": dims, **_SMALL}
        for precision in ("fp32", "fp16") if file.parent.name == "models" else ("fp32",):
            yield Case(f"{file.parent.name}/{file.stem}:{precision}", precision, config)


def _constants_in(file, *names):
    assignments = [node for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.Assign)]
    values = {ast.unparse(node.targets[0]): node.value for node in assignments}
    return {name: eval(ast.unparse(values[name]), {}) for name in names if name in values}


def _small():
    factories, dims = BENCHMARKS / "gpu_small_models.py", {"batch": {"min": 1, "opt": 4, "max": 8}}
    for name, shape in {"convolutions": [32, 16, 16], "transformer": [32, 64]}.items():
        config = {
            "model": {"factory": f"{factories}:{name}"},
            "inputs": {"x": {"shape": ["batch", *shape]}},
            "dims": dims,
            "data": {"factory": f"{factories}:samples", "args": [shape]},
            **_SMALL,
        }
        for precision in ("fp32", "fp16", "bf16", "int8", "fp8"):
            yield Case(f"small/{name}:{precision}", precision, config)
    inputs = {"x": _input(1000, range=[-20, 20])}
    config = {"model": {"factory": f"{factories}:log_softmax"}, "inputs": inputs, "dims": dims, **_SMALL}
    yield Case("small/log_softmax:fp16", "fp16", config)


def test_files():
    """Those with tests that need a GPU. Each runs alone, since another may need a package that is not there."""
    asks_for_gpu = re.compile(r'mark\.gpu|usefixtures\(.*"device"|def test_\w+\([^)]*\bdevice\b')
    return [file for file in sorted(PROJECT.glob("tests/**/test_*.py")) if asks_for_gpu.search(file.read_text("utf-8"))]
