"""What is known of well-known libraries' models, a file for each. A library is imported only by name."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import torch

from . import timm, transformers, ultralytics
from .hints import Detector, Hints, NamedModel, UsualCall
from .transformers import contents_of, is_cache, made_as
from .ultralytics import detector_in, detector_in_onnx

__all__ = [
    "BY_NAME",
    "GROUPED_PRODUCT_OPERATORS",
    "Detector",
    "Hints",
    "NamedModel",
    "contents_of",
    "detector_in",
    "detector_in_onnx",
    "hints_for",
    "is_cache",
    "made_as",
    "network_of",
    "usual_call",
]
BY_NAME = {"hf": transformers.named_model, "timm": timm.named_model}

GROUPED_PRODUCT_OPERATORS = (transformers.GROUPED_PRODUCT_OPERATOR,)


def hints_for(model: torch.nn.Module) -> Hints:
    """From the outermost module that a library knows, which may lie inside the user's own."""
    libraries = (transformers, ultralytics, timm)
    known = (library.hints(module, module is model) for module in model.modules() for library in libraries)
    return next(filter(None, known), Hints())


def network_of(model: torch.nn.Module) -> torch.nn.Module:
    """The network, where a library's entry point is a module that only holds it."""
    return ultralytics.network_of(model)


def usual_call(module: torch.nn.Module, arguments: dict[str, Any], taken: Collection[str] = ()) -> UsualCall:
    """`taken` are the arguments of the engine, once they are known."""
    known = transformers.usual_call(module, arguments, taken) or ultralytics.usual_call(module, arguments)
    return known or UsualCall(arguments)
