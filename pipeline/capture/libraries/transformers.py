"""Hugging Face's transformers."""

from __future__ import annotations

from typing import Any

from .hints import Hints

GROUPED_PRODUCT_OPERATOR = "transformers::grouped_mm_fallback"
"""What its experts call in place of `grouped_mm` while they are exported."""

_LONGEST_TEXT = 512
"""A language model may allow a hundred thousand tokens, which is no size to start from."""


def hints(module: Any, is_whole_model: bool) -> Hints | None:
    """Its models make every argument optional, and name the main one."""
    if not isinstance(main := getattr(module, "main_input_name", None), str):
        return None
    config = getattr(module, "config", None)
    side, positions = (getattr(config, key, None) for key in ("image_size", "max_position_embeddings"))
    return Hints(
        inputs=(main, "attention_mask") if main == "input_ids" else (main,),
        image_side=side if isinstance(side, int) else None,
        longest_text=min(positions, _LONGEST_TEXT) if isinstance(positions, int) and positions > 0 else None,
    )
