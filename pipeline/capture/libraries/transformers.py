"""Hugging Face's transformers: its hints, its caches, the calls that `generate` makes, and its models by name."""

from __future__ import annotations

import importlib
import inspect
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from ...errors import Diagnostic, InputError
from .hints import Hints, NamedModel, UsualCall, comes_from

GROUPED_PRODUCT_OPERATOR = "transformers::grouped_mm_fallback"
"""What its experts call in place of `grouped_mm` while they are exported."""

_LONGEST_TEXT, _LONGEST_GENERATION = 512, 1024
"""A language model may allow a hundred thousand tokens, which is no size to start from."""
_CACHE_ARGUMENTS = {"cache", "past_key_values"}
_TEXTS = (
    "Is it far?",
    "The ferry leaves the harbour at seven, and it reaches the island about two hours later if the sea is calm.",
    "She wrote down 42 names before lunch.",
    "Water boils at a lower temperature in the mountains.",
)
_NEW_TOKENS = 6


def hints(module: Any, is_whole_model: bool) -> Hints | None:
    """Its models make every argument optional, and name the main one."""
    if not isinstance(main := getattr(module, "main_input_name", None), str):
        return None
    config = getattr(module, "config", None)
    side = getattr(config, "image_size", None)
    return Hints(
        inputs=(main, "attention_mask") if main == "input_ids" else (main,),
        image_side=side if isinstance(side, int) else None,
        longest_text=_positions(config, _LONGEST_TEXT),
        longest_generation=_positions(getattr(config, "decoder", None) or config, _LONGEST_GENERATION),
    )


def _positions(config: Any, most: int) -> int | None:
    stated = (getattr(config, key, None) for key in ("max_target_positions", "max_position_embeddings", "n_positions"))
    return next((min(count, most) for count in stated if isinstance(count, int) and count > 0), None)


def contents_of(value: Any) -> dict[str, Any] | None:
    """Of a cache, the tensors that grow. The encoder's keys and values are worked out again on each call."""
    if comes_from(value, "transformers", "EncoderDecoderCache"):
        return {"self_attention_cache": value.self_attention_cache}
    if not comes_from(value, "transformers", "Cache"):
        return None
    if other := [layer for layer in value.layers if type(layer).__name__ != "DynamicLayer"]:
        message = f"the cache has a {type(other[0]).__name__}, and only keys and values that grow can be carried"
        raise InputError(Diagnostic(message, help="leave `cache_implementation` unset, or pass `use_cache=False`"))
    filled = [layer for layer in value.layers if layer.keys is not None]
    return {"layers": [{"keys": layer.keys, "values": layer.values} for layer in filled]} if filled else {}


def is_cache(kind: type) -> bool:
    return kind.__module__.startswith("transformers.") and kind.__name__ in ("DynamicCache", "EncoderDecoderCache")


def made_as(kind: type, contents: Any) -> Any:
    """None for what is no cache."""
    if not is_cache(kind):
        return None
    growing = sys.modules["transformers"].DynamicCache
    if kind is not growing:
        own = contents["self_attention_cache"]
        if not isinstance(own, dict):
            return kind(own, growing())
        # In a result, the encoder's layers are there and empty: Whisper's `generate` cuts them up by row.
        empty = [{name: layer[name][:, :, :0] for name in ("keys", "values")} for layer in own["layers"]]
        return kind(made_as(growing, own), made_as(growing, {"layers": empty}))
    cache = growing()
    for index, layer in enumerate(contents["layers"]):
        cache.update(layer["keys"][:, :, :0], layer["values"][:, :, :0], index)  # sets the layer up, and copies nothing
        cache.layers[index].keys, cache.layers[index].values = layer["keys"], layer["values"]
    return cache


def usual_call(module: Any, arguments: dict[str, Any], taken: Collection[str]) -> UsualCall | None:
    if not comes_from(module, "transformers", "PreTrainedModel"):
        return None
    usual = {name: value for name, value in arguments.items() if value is not False or not name.startswith("output_")}
    as_tuple = getattr(module.config, "return_dict", False) and usual.pop("return_dict", True) is False
    if module.config.model_type == "whisper" and "input_ids" not in usual and "inputs_embeds" not in usual:
        usual.pop("attention_mask", None)  # `generate` passes it on, and only training reads it
    if "encoder_outputs" in taken and "encoder_outputs" not in usual and module.main_input_name in usual:
        # Whisper looks for the language with a call of the whole model.
        mask = {name: usual[name] for name in usual.keys() & {"attention_mask"}}
        usual["encoder_outputs"] = module.get_encoder()(usual.pop(module.main_input_name), **mask)
    if "token_type_ids" in taken and "input_ids" in usual and not module.can_generate():
        usual.setdefault("token_type_ids", torch.zeros_like(usual["input_ids"]))  # as its embeddings would
    for name in usual.keys() & _CACHE_ARGUMENTS:
        _keep_every_position(getattr(usual[name], "self_attention_cache", usual[name]))
    return UsualCall(usual, ("use_cache",), lambda result: result.to_tuple() if as_tuple else result)


def _keep_every_position(cache: Any) -> None:
    """The model's mask makes the window. A cache that forgets only saves memory, and counts in Python."""
    for index, layer in enumerate(getattr(cache, "layers", ())):
        if type(layer).__name__ == "DynamicSlidingWindowLayer" and layer.keys is None:
            cache.layers[index] = sys.modules["transformers.cache_utils"].DynamicLayer()


def named_model(name: str) -> NamedModel:
    library = importlib.import_module("transformers")
    name = os.path.abspath(name) if os.path.isdir(name) else name
    try:
        config = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
    except (OSError, ValueError) as error:
        advice = "check the name on the hub; a private model needs `hf auth login`, and a saved one its folder"
        raise InputError(
            Diagnostic(f"transformers cannot read `{name}`", None, (str(error).strip(),), advice)
        ) from None
    kind = next((each for each in config.architectures or () if hasattr(library, each)), "AutoModel")
    model = {"factory": f"transformers:{kind}.from_pretrained", "args": [name], "kwargs": {"dtype": "float32"}}
    return NamedModel(model, partial(_example, name), _parts, _image_hints(library, name))


def _generates(model: Any) -> bool:
    return bool(model.can_generate())


def _parts(model: Any) -> dict[str, str]:
    """The decoder is the whole model, given the encoder's result: its head is then in the engine too."""
    if not (_generates(model) and model.config.is_encoder_decoder):
        return {"": ""}
    path = next(path for path, module in model.named_modules() if module is model.get_encoder())
    return {path: "encoder", "": "decoder"}


def _image_hints(library: Any, name: str) -> Hints:
    try:
        stated = library.AutoImageProcessor.from_pretrained(name).to_dict()
    except (OSError, ValueError, ImportError):
        return Hints()
    size, crop = stated.get("size") or {}, stated.get("crop_size") or {}
    reading: dict[str, Any] = {"resize": size.get("shortest_edge") or [size.get("height"), size.get("width")]}
    if stated.get("crop_pct") and "shortest_edge" in size:  # ConvNeXt's, which ResNet uses too
        reading = {"resize": int(size["shortest_edge"] / stated["crop_pct"]), "crop": size["shortest_edge"]}
    elif stated.get("do_center_crop"):
        reading["crop"] = [crop.get("height"), crop.get("width")]
    reading["interpolation"] = {0: "nearest", 1: "lanczos", 3: "bicubic"}.get(stated.get("resample"), "bilinear")
    is_normalised = stated.get("do_normalize") and stated.get("image_mean")
    statistics = (list(stated["image_mean"]), list(stated["image_std"])) if is_normalised else ([0.0] * 3, [1.0] * 3)
    return Hints(pixel_statistics=statistics, image_reading=reading)


def _example(name: str, model: Any) -> None:
    """Made-up inputs, through the model's own processors, in batches of several sizes."""
    library, main = sys.modules["transformers"], model.main_input_name
    takes = {main} if _generates(model) else {main, *inspect.signature(model.forward).parameters}
    makers = [
        make(library, name, model)
        for wanted, make in (
            ("input_ids", _texts),
            ("pixel_values", _images),
            ("input_features", _sounds),
            ("input_values", _sounds),
        )
        if wanted in takes
    ]
    if not makers:
        advice = "write a function that calls it, and pass that with --example"
        raise InputError(Diagnostic(f"{name} takes `{main}`, which is no text, image or sound", help=advice))
    for batches in zip(*makers, strict=True):
        inputs = {key: tensor for batch in batches for key, tensor in batch.items()}
        if _generates(model):
            inputs.pop("token_type_ids", None)
            model.generate(
                **inputs, max_new_tokens=_NEW_TOKENS, min_new_tokens=_NEW_TOKENS, do_sample=False, num_beams=1
            )
        else:
            model(**inputs)


def _texts(library: Any, name: str, model: Any) -> Iterator[Mapping[str, torch.Tensor]]:
    side = "left" if _generates(model) and not model.config.is_encoder_decoder else "right"
    try:
        tokenizer = library.AutoTokenizer.from_pretrained(name, padding_side=side)
    except (OSError, ValueError, TypeError):
        tokenizer = None
    rows = model.get_input_embeddings().weight.shape[0]
    for texts in (_TEXTS[:2], _TEXTS[2:3], (_TEXTS[0], *_TEXTS[2:])):
        if tokenizer is not None and len(tokenizer) > len(tokenizer.all_special_ids) + 1:
            tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
            yield tokenizer(list(texts), padding=True, return_tensors="pt")
        else:  # a folder that was saved without one
            lengths = torch.tensor([len(text.split()) for text in texts])
            mask = (torch.arange(int(lengths.max())) < lengths[:, None]).long()
            ids = torch.randint(min(3, rows - 1), rows, mask.shape)
            yield {"input_ids": ids, "attention_mask": mask.flip(1) if side == "left" else mask}


def _images(library: Any, name: str, model: Any) -> Iterator[Mapping[str, torch.Tensor]]:
    processor, generator = library.AutoImageProcessor.from_pretrained(name), np.random.default_rng(0)
    for count, (rows, columns) in ((2, (6, 8)), (1, (8, 6)), (3, (7, 7))):
        tiles = generator.choice(np.array([0, 64, 128, 192, 255], np.uint8), (count, rows, columns, 3))
        yield processor(list(tiles.repeat(64, 1).repeat(64, 2)), return_tensors="pt")


def _sounds(library: Any, name: str, model: Any) -> Iterator[Mapping[str, torch.Tensor]]:
    extractor, generator = library.AutoFeatureExtractor.from_pretrained(name), np.random.default_rng(0)
    rate = extractor.sampling_rate
    options = {} if hasattr(extractor, "chunk_length") else {"padding": True}  # Whisper's pads to its 30 seconds
    for durations in ((2.0, 1.3), (0.5,), (7.5, 3.0, 5.0)):
        times = [np.arange(int(seconds * rate)) / rate for seconds in durations]
        tones = [
            np.sin(2 * np.pi * (200 + 40 * t) * t) * np.sin(7 * t) / 4 + generator.normal(0, 0.01, len(t))
            for t in times
        ]
        yield extractor([tone.astype(np.float32) for tone in tones], sampling_rate=rate, return_tensors="pt", **options)
