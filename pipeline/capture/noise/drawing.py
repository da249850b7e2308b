"""Stands between a model and PyTorch's random functions, in eager calls and in traces alike."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.distributions import TransformedDistribution
from torch.overrides import TorchFunctionMode

from ...config.profile import Noise
from ...errors import Diagnostic, SourceLine
from .. import torch_compat
from ..diagnose.source_lines import SourceFinder
from .dropout import DROPOUTS
from .samplers import SAMPLERS, Source, Unserved

Site = tuple[SourceLine | None, Noise]
"""A line, in one submodule, and the kind of noise that it takes."""
Take = Callable[[Site, Sequence[Any]], Tensor]


class RefusedDraw(BaseException):
    """No Exception, so that it passes the model's own handlers, and is not taken for the model raising."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(diagnostic.message)
        self.diagnostic = diagnostic


@contextlib.contextmanager
def drawing(take: Take | None, sources: SourceFinder) -> Iterator[None]:
    """Inside, each draw is made of what `take` gives. With none, it is its mean."""
    with contextlib.ExitStack() as stack:
        for method in () if take else ("sample", "rsample"):
            plain = getattr(TransformedDistribution, method)
            stack.enter_context(patch.object(TransformedDistribution, method, _giving_the_mean(plain)))
        stack.enter_context(_Drawing(take, sources))
        yield


class _Drawing(TorchFunctionMode):
    def __init__(self, take: Take | None, sources: SourceFinder) -> None:
        super().__init__()
        self._sources = sources
        self._source = Source(partial(self._take_here, take) if take else None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        name = _name_of(func)
        if name in SAMPLERS:
            return self._sample(name, args, kwargs)
        if name in DROPOUTS and (result := DROPOUTS[name](self._source, *args, **kwargs)) is not NotImplemented:
            return result
        return func(*args, **kwargs)

    def _sample(self, name: str, args: Any, kwargs: dict[str, Any]) -> Tensor:
        target = (args[0] if args else kwargs["tensor"]) if name.endswith("_") else kwargs.get("out")
        try:
            result = SAMPLERS[name](self._source, *args, **kwargs)
        except Unserved as reason:
            advice = "compute it from `torch.rand` or `torch.randn`, or pass the draw in as an input"
            raise RefusedDraw(Diagnostic(str(reason), self._sources.here(), help=advice)) from None
        return result if target is None else target.copy_(result)

    def _take_here(self, take: Take, kind: Noise, shape: Sequence[Any]) -> Tensor:
        # The TorchScript tracer follows a size only while it stays a tensor.
        if not torch_compat.is_torchscript_tracing():
            shape = [size.item() if isinstance(size, Tensor) else size for size in shape]
        return take((self._sources.here(), kind), tuple(shape))


def _name_of(function: Any) -> str:
    """Empty for a library's own operator, which may share a name with one of PyTorch's."""
    if getattr(function, "namespace", "aten") != "aten":
        return ""
    return str(getattr(function, "__name__", "")).partition(".")[0].lstrip("_")


def _giving_the_mean(sample: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """The mean of a log-normal distribution, say, is not the transform of the normal one's mean."""

    def mean(self: TransformedDistribution, sample_shape: Any = ()) -> Tensor:
        transformed = sample(self, sample_shape)
        try:
            return torch.where(self.mean.isfinite(), self.mean, transformed)
        except NotImplementedError:
            return transformed

    return mean
