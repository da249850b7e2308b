"""PyTorch Image Models."""

from __future__ import annotations

import importlib
from typing import Any

from ...config.base import nearest
from ...errors import Diagnostic, InputError
from .hints import Hints, NamedModel


def hints(module: Any, is_whole_model: bool) -> Hints | None:
    settings = getattr(module, "pretrained_cfg", None)
    if not isinstance(settings, dict) or not (size := settings.get("input_size")):
        return None
    side = size[-1]
    reading = {"resize": int(side / (settings.get("crop_pct") or 1)), "crop": side}
    has_statistics = is_whole_model and settings.get("mean") and settings.get("std")
    return Hints(
        image_side=side,
        side_step=0 if settings.get("fixed_input_size") or side % 32 else 32,
        pixel_statistics=(list(settings["mean"]), list(settings["std"])) if has_statistics else None,
        image_reading=reading | {"interpolation": settings.get("interpolation") or "bilinear"},
    )


def named_model(name: str) -> NamedModel:
    timm = importlib.import_module("timm")
    name = name.removeprefix("timm/")
    if "/" in name and ":" not in name:
        name = f"hf-hub:{name}"
    if ":" not in name and not timm.is_model(name):
        meant = nearest(name, timm.list_models())
        advice = f"did you mean `{meant}`?" if meant else "`timm.list_models()` gives their names"
        raise InputError(Diagnostic(f"timm has no model `{name}`", help=advice))
    return NamedModel({"factory": "timm:create_model", "args": [name], "kwargs": {"pretrained": True}})
