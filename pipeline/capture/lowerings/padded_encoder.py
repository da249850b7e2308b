"""`nn.TransformerEncoder` as it runs for inference."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from ..lowering import Lowering


def _zeroing_padding(forward: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    def encode(
        self: Any, src: torch.Tensor, mask: Any = None, src_key_padding_mask: Any = None, is_causal: Any = None
    ) -> torch.Tensor:
        skips_padding = getattr(self, "use_nested_tensor", False) and torch.backends.mha.get_fastpath_enabled()
        if not skips_padding or src_key_padding_mask is None or mask is not None or src.dim() != 3:
            return forward(self, src, mask, src_key_padding_mask, is_causal)
        without_norm = SimpleNamespace(layers=self.layers, norm=None)
        output = forward(without_norm, src, mask, src_key_padding_mask, is_causal)
        padding = src_key_padding_mask != 0
        if getattr(self, "mask_check", True):
            # PyTorch skips the padding only when all of it is at the ends of the rows.
            padding = padding & ((padding.cumsum(1) > 0) == padding).all()
        output = output.masked_fill(padding[..., None], 0)
        return output if self.norm is None else self.norm(output)

    return encode


PADDED_ENCODER = Lowering(
    "padded-encoder",
    """Give zeros at the padded positions of `nn.TransformerEncoder`, as PyTorch does for inference.

    PyTorch skips those positions through nested tensors, which cannot be exported, and the path that is traced leaves
    other values there. A mean over the sequence would then differ.
    """,
    patches={"torch.nn.modules.transformer:TransformerEncoder.forward": _zeroing_padding},
)
