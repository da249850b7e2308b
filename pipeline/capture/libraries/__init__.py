"""What is known of well-known libraries' models, a file for each. None of the libraries is imported."""

from __future__ import annotations

import torch

from . import timm, transformers, ultralytics
from .hints import Hints

__all__ = ["GROUPED_PRODUCT_OPERATORS", "Hints", "hints_for", "network_of"]

GROUPED_PRODUCT_OPERATORS = (transformers.GROUPED_PRODUCT_OPERATOR,)


def hints_for(model: torch.nn.Module) -> Hints:
    """From the outermost module that a library knows, which may lie inside the user's own."""
    libraries = (transformers, ultralytics, timm)
    known = (library.hints(module, module is model) for module in model.modules() for library in libraries)
    return next(filter(None, known), Hints())


def network_of(model: torch.nn.Module) -> torch.nn.Module:
    """The network, where a library's entry point is a module that only holds it."""
    return ultralytics.network_of(model)
