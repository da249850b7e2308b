"""PyTorch Image Models."""

from __future__ import annotations

from typing import Any

from .hints import Hints


def hints(module: Any, is_whole_model: bool) -> Hints | None:
    settings = getattr(module, "pretrained_cfg", None)
    size = settings.get("input_size") if isinstance(settings, dict) else None
    return Hints(image_side=size[-1]) if size else None
