"""A small model of each architecture in timm and transformers, with the freest inputs that PyTorch takes for it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import timm
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from pth2trt.pipeline.checks.probes import random_feed
from pth2trt.pipeline.config import Config
from pth2trt.pipeline.config.profile import CORNERS

CATALOGUE = {"timm": timm.list_modules(), "transformers": sorted(MODEL_MAPPING_NAMES)}
VERSIONS = {"timm": timm.__version__, "transformers": transformers.__version__}
MOST_PARAMETERS = 40_000_000

_SHRUNK = (
    (r"(num_hidden|num|n|(num_)?(en|de)coder)_layers?", 2),
    (r"(num|n|(en|de)coder)_(attention_|key_value_)?heads?|num_experts_per_tok", 2),
    (r"(hidden|embedding)_size(_per_layer_input)?|d_model|n_embd|(emb_|embed_)?dim", 32),
    (r".*intermediate_size.*|d_?ff|.*ffn_(dim|hidden_size)|hidden_dim|n_inner", 64),
    (r"(num|n)_(local_|routed_)?experts", 4),
    (r"(head|rotary)_dim|d_kv|k?[qv]_lora_rank|sliding_window", 16),
    (r"(n|topk)_group|first_k_dense_replace|.*_token_id", 1),
    (r"vocab_size", 256),
    (r"image_size", 64),
)
_SMALL_MEMBER = re.compile(r"zepto|atto|femto|pico|nano|tiny|small|xs|[a-z]0\b|[a-z]1\d\b|_0\d+")

Form = tuple[dict[str, Any], dict[str, tuple[int, ...]]]
"""Inputs, and each dimension's min, opt, max and step."""


class LeftOut(Exception):
    """PyTorch itself cannot run it in this plain way."""


@dataclass(frozen=True)
class Case:
    module: torch.nn.Module
    config: Config


class ByKeyword(torch.nn.Module):
    """The stock exporters pass inputs by position, and take no output that is not a tensor."""

    def __init__(self, network: torch.nn.Module, names: list[str]) -> None:
        super().__init__()
        self.network, self.names = network, names

    def forward(self, first: torch.Tensor, second: Any = None, third: Any = None) -> torch.Tensor:
        return self.network(**dict(zip(self.names, (first, second, third), strict=False)))[0]


def case_of(library: str, name: str) -> Case:
    torch.manual_seed(0)
    reason = "it has no plain text, image or audio input"
    for module, (inputs, dims) in _timm_forms(name) if library == "timm" else _transformers_forms(name):
        ranges = {key: dict(zip(("min", "opt", "max", "step"), sizes, strict=False)) for key, sizes in dims.items()}
        case = Case(module.eval(), Config.from_dict({"inputs": inputs, "dims": ranges}))
        try:
            _run_in_pytorch(case)
        except Exception as error:
            reason = f"{type(error).__name__}: {error}"
        else:
            return case
    raise LeftOut(reason)


def _run_in_pytorch(case: Case) -> None:
    for corner in CORNERS:
        feed = random_feed(case.config.profile, case.config.profile.corner(corner))
        with torch.no_grad():
            first, second = (case.module(*map(torch.tensor, feed.values())) for _ in range(2))
        if not (first.isfinite().all() and first.equal(second)):
            raise LeftOut("its output is random or not finite")


def _pictures(name: str, side: int) -> Iterator[Form]:
    sides = {"height": (side - 32, side, side + 32, 32), "width": (side - 32, side + 32, side + 64, 32)}
    yield {name: {"shape": ["batch", 3, "height", "width"]}}, {"batch": (1, 2, 4), **sides}
    yield {name: {"shape": ["batch", 3, side, side]}}, {"batch": (1, 2, 4)}


def _timm_forms(family: str) -> Iterator[tuple[torch.nn.Module, Form]]:
    def parameters(member: str) -> int:
        with torch.device("meta"):
            return sum(each.numel() for each in timm.create_model(member).parameters())

    members = timm.list_models(module=family, exclude_filters="test_*")
    members.sort(key=lambda member: not _SMALL_MEMBER.search(member))
    module = timm.create_model(min(members[:6], key=parameters), num_classes=10)
    for form in (next(_pictures("x", 96)), *_pictures("x", module.pretrained_cfg["input_size"][-1])):
        yield module, form


def _transformers_forms(kind: str) -> Iterator[tuple[torch.nn.Module, Form]]:
    try:
        network = _shrunk(kind)
    except Exception as error:
        raise LeftOut(f"{type(error).__name__}: {error}") from error
    forms: list[Form] = []
    if network.main_input_name == "pixel_values":
        forms = list(_pictures("pixel_values", 64))
    elif network.main_input_name == "input_values":
        forms = [
            ({"input_values": {"shape": ["batch", "samples"]}}, {"batch": (1, 2, 4), "samples": (2000, 4000, 8000)})
        ]
    elif network.main_input_name == "input_ids":
        ids = {"shape": ["batch", "length"], "dtype": "int64", "range": [4, 200]}
        inputs = {"input_ids": ids, "attention_mask": {**ids, "range": [0, 1]}}
        dims: dict[str, tuple[int, ...]] = {"batch": (1, 2, 4), "length": (4, 16, 48)}
        if network.config.is_encoder_decoder:
            inputs["decoder_input_ids"], dims["target"] = {**ids, "shape": ["batch", "target"]}, (2, 6, 12)
        forms = [(inputs, dims)]
    for inputs, dims in forms:
        named = dict(zip(("first", "second", "third"), inputs.values(), strict=False))
        if "attention_mask" in inputs:
            named["second"] = {**named["second"], "kind": "mask"}
        yield ByKeyword(network, list(inputs)), (named, dims)


def _shrunk(kind: str) -> Any:
    defaults = transformers.AutoConfig.for_model(kind).to_dict()
    whole = [key for key, value in defaults.items() if type(value) is int]
    changes: dict[str, Any] = {key: size for pattern, size in _SHRUNK for key in whole if re.fullmatch(pattern, key)}
    # Larger weights keep the outputs of so narrow a network apart from each other.
    changes |= {key: value for key, value in (("use_cache", False), ("initializer_range", 0.1)) if key in defaults}
    with torch.device("meta"):
        outline = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **changes))
    if (count := outline.num_parameters()) > MOST_PARAMETERS:
        raise ValueError(f"it keeps {count // 10**6} million parameters")
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **changes))
