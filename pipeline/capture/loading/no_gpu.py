"""Lets code that was written for a GPU run on the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode

from .. import torch_compat
from ..extensions.gpu_modes import ATTENTION_FUNCTIONS, with_any_kernel


def _on_cpu(value: Any) -> Any:
    if isinstance(value, torch.device) and value.type == "cuda":
        return torch.device("cpu")
    return "cpu" if isinstance(value, str) and value.partition(":")[0] == "cuda" else value


def _device_on_cpu(value: Any) -> Any:
    """Where a device is expected, a bare number is a GPU."""
    return "cpu" if type(value) is int else _on_cpu(value)


class _CudaMeansCpu(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        name = getattr(func, "__name__", "")
        if name in ("cuda", "pin_memory") and args and isinstance(args[0], torch.Tensor):
            return args[0]
        if name in ATTENTION_FUNCTIONS:
            return with_any_kernel(func, args, kwargs)
        if "device" in kwargs:
            kwargs["device"] = _device_on_cpu(kwargs["device"])
        if "pin_memory" in kwargs:
            kwargs["pin_memory"] = False
        if name == "to" and len(args) > 1:
            args = (args[0], _device_on_cpu(args[1]), *args[2:])
        elif name == torch_compat.PARSE_TO and args:
            args = (_device_on_cpu(args[0]), *args[1:])
        elif name == "type" and len(args) > 1 and isinstance(args[1], str):
            args = (args[0], args[1].replace(".cuda.", "."), *args[2:])
        return func(*args, **kwargs)


def _mapped_to_cpu(load: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_on_cpu(f: Any, map_location: Any = None, *args: Any, **kwargs: Any) -> Any:
        return load(f, "cpu", *args, **kwargs)

    return load_on_cpu


def _unless_cuda(set_default: Callable[[Any], None]) -> Callable[[Any], None]:
    return lambda value: None if "cuda" in str(value) else set_default(value)


@contextmanager
def without_gpu() -> Iterator[None]:
    """Inside, `.cuda()`, `.to("cuda")`, `device="cuda"` and `torch.cuda.FloatTensor` all mean the CPU."""
    with ExitStack() as stack:

        def wrap(owner: Any, name: str, wrapper: Callable[[Any], Any]) -> None:
            """Most of these names are deprecated. Where a release has removed one, no model can be using it."""
            if hasattr(owner, name):
                stack.enter_context(patch.object(owner, name, wrapper(getattr(owner, name))))

        for kind in ("Float", "Double", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool"):
            wrap(torch.cuda, f"{kind}Tensor", lambda on_gpu: getattr(torch, on_gpu.__name__))
        for name, result in {"synchronize": None, "set_device": None, "current_device": 0}.items():
            stack.enter_context(patch.object(torch.cuda, name, lambda device=None, result=result: result))
        for name in ("set_default_device", "set_default_tensor_type"):
            wrap(torch, name, _unless_cuda)
        for owner in (torch, torch.jit):
            wrap(owner, "load", _mapped_to_cpu)
        stack.enter_context(_CudaMeansCpu())
        yield
