"""PyTorch's random functions, each as a function of standard normal or uniform noise.

They are found by name, which a function, its method and its ATen operator share.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...config.profile import Noise

_SMALLEST_UNIFORM = 2.0**-25
"""Half a step of the uniform noise, in place of its 0, which has no logarithm."""
_GAMMA_TRIES = 6
"""A try is accepted 19 times in 20 or more, so all fail for about one number in a hundred million."""
_FLOAT32_WHOLE_NUMBERS = 1 << 24


class Unserved(Exception):
    """The draw cannot be made from standard noise. The text says why."""


@dataclass(frozen=True)
class Source:
    """Gives standard noise of a shape. With no `take` it gives the means, 0 and a half."""

    take: Callable[[Noise, Sequence[Any]], Tensor] | None

    @property
    def gives_means(self) -> bool:
        return self.take is None

    def normal(self, shape: Sequence[Any]) -> Tensor:
        return self.take("normal", shape) if self.take else torch.zeros(shape, dtype=torch.float32)

    def uniform(self, shape: Sequence[Any]) -> Tensor:
        return self.take("uniform", shape) if self.take else torch.full(shape, 0.5, dtype=torch.float32)

    def exponential(self, shape: Sequence[Any]) -> Tensor:
        if self.gives_means:
            return torch.ones(shape, dtype=torch.float32)
        return -self.uniform(shape).clamp(min=_SMALLEST_UNIFORM).log()

    def chance(self, shape: Sequence[Any], probability: Tensor | float) -> Tensor:
        """Ones with this probability, and else zeros."""
        if self.gives_means:
            return torch.zeros(shape, dtype=torch.float32) + probability
        return (self.uniform(shape) < probability).float()


def _shape(sizes: Sequence[Any], options: dict[str, Any]) -> tuple[Any, ...]:
    sizes = sizes or [options["size"]]
    return tuple(sizes[0] if isinstance(sizes[0], Sequence) else sizes)


def _standard_normal(source: Source, shape: Sequence[Any], dtype: torch.dtype | None) -> Tensor:
    if dtype is not None and dtype.is_complex:
        real, imaginary = (source.normal((2, *shape)) * math.sqrt(0.5)).unbind()
        return torch.complex(real, imaginary).to(dtype)
    return source.normal(shape).to(dtype or torch.get_default_dtype())


def _standard_uniform(source: Source, shape: Sequence[Any], dtype: torch.dtype | None) -> Tensor:
    dtype, noise = dtype or torch.get_default_dtype(), source.uniform(shape)
    if dtype.is_complex:
        raise Unserved("a complex uniform draw cannot be made from standard noise")
    return (noise.clamp(max=1 - torch.finfo(dtype).eps / 2) if dtype.itemsize < 4 else noise).to(dtype)


def randn(source: Source, *size: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return _standard_normal(source, _shape(size, options), dtype)


def rand(source: Source, *size: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    return _standard_uniform(source, _shape(size, options), dtype)


def randn_like(source: Source, input: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return _standard_normal(source, input.shape, dtype or input.dtype)


def rand_like(source: Source, input: Tensor, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return _standard_uniform(source, input.shape, dtype or input.dtype)


def normal(source: Source, mean: Any = 0.0, std: Any = 1.0, size: Any = None, dtype: Any = None, **_: Any) -> Tensor:
    if size is None:
        like = torch.broadcast_tensors(*(each for each in (mean, std) if isinstance(each, Tensor)))[0]
        size, dtype = like.shape, like.dtype
    return _standard_normal(source, size, dtype) * std + mean  # type: ignore[no-any-return]


def normal_(source: Source, tensor: Tensor, mean: float = 0.0, std: float = 1.0, **_: Any) -> Tensor:
    return _standard_normal(source, tensor.shape, tensor.dtype) * std + mean


def uniform_(source: Source, tensor: Tensor, a: float = 0.0, b: float = 1.0, **options: Any) -> Tensor:
    low, high = options.get("from", a), options.get("to", b)
    return _standard_uniform(source, tensor.shape, tensor.dtype) * float(high - low) + float(low)


def exponential_(source: Source, tensor: Tensor, lambd: float = 1.0, **_: Any) -> Tensor:
    return source.exponential(tensor.shape) / lambd


def log_normal_(source: Source, tensor: Tensor, mean: float = 1.0, std: float = 2.0, **_: Any) -> Tensor:
    return (source.normal(tensor.shape) * std + (mean + std**2 / 2 if source.gives_means else mean)).exp()


def cauchy_(source: Source, tensor: Tensor, median: float = 0.0, sigma: float = 1.0, **_: Any) -> Tensor:
    return ((source.uniform(tensor.shape) - 0.5) * math.pi).tan() * sigma + median


def geometric_(source: Source, tensor: Tensor, p: float, **_: Any) -> Tensor:
    waiting = source.exponential(tensor.shape)
    return waiting / p if source.gives_means else (waiting / -math.log1p(-p)).ceil()


def bernoulli(source: Source, input: Tensor, p: Any = None, **_: Any) -> Tensor:
    ones = source.chance(input.shape, input if p is None else p)
    return (ones if input.is_floating_point() else ones > 0.5).to(input.dtype)


def bernoulli_(source: Source, tensor: Tensor, p: Any = 0.5, **_: Any) -> Tensor:
    return bernoulli(source, tensor, p)


def _whole_numbers(source: Source, shape: Sequence[Any], bounds: Sequence[Any], options: dict[str, Any]) -> Tensor:
    *lower, high = [*bounds, *([options["high"]] if "high" in options else [])]
    low = lower[0] if lower else options.get("low", 0)
    if isinstance(count := high - low, int) and count > _FLOAT32_WHOLE_NUMBERS:
        raise Unserved(f"float32 noise cannot choose among more than {_FLOAT32_WHOLE_NUMBERS:,} whole numbers")
    return (source.uniform(shape) * count).long().clamp(max=count - 1) + low  # type: ignore[no-any-return]


def randint(source: Source, *arguments: Any, dtype: torch.dtype | None = None, **options: Any) -> Tensor:
    *bounds, size = [*arguments, *([options["size"]] if "size" in options else [])]
    return _whole_numbers(source, size, bounds, options).to(dtype or torch.int64)


def randint_like(source: Source, input: Tensor, *bounds: Any, dtype: Any = None, **options: Any) -> Tensor:
    return _whole_numbers(source, input.shape, bounds, options).to(dtype or input.dtype)


def random_(source: Source, tensor: Tensor, *bounds: Any, **options: Any) -> Tensor:
    given = [*([options["from"]] if "from" in options else []), *bounds, *([options["to"]] if "to" in options else [])]
    if not given or given[-1] is None:
        raise Unserved("`random_` with no upper bound cannot be made from float32 noise")
    return _whole_numbers(source, tensor.shape, given, {})


def randperm(source: Source, n: Any, dtype: torch.dtype | None = None, **_: Any) -> Tensor:
    return (torch.arange(n) if source.gives_means else source.uniform([n]).argsort()).to(dtype or torch.int64)


def multinomial(source: Source, input: Tensor, num_samples: int, replacement: bool = False, **_: Any) -> Tensor:
    """Classes have no mean, so the likeliest stand in."""
    weights, shape = input.float(), (*input.shape[:-1], num_samples)
    if not (replacement or num_samples == 1):
        return (weights / source.exponential(input.shape)).topk(num_samples).indices
    if source.gives_means:
        return weights.argmax(-1, keepdim=True).expand(shape).contiguous()
    running = weights.cumsum(-1)
    # The last share is exactly 1, which is above any noise, so a class of no weight is never chosen.
    shares = running / running[..., -1:]
    return (source.uniform(shape)[..., None] < shares[..., None, :]).float().argmax(-1)


def gumbel_softmax(
    source: Source, logits: Tensor, tau: float = 1, hard: bool = False, eps: float = 0, dim: int = -1
) -> Tensor:
    soft = ((logits - source.exponential(logits.shape).log().to(logits.dtype)) / tau).softmax(dim)
    return torch.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0) if hard else soft


def standard_gamma(source: Source, concentration: Tensor, **_: Any) -> Tensor:
    """Marsaglia and Tsang's method, with its tries made side by side, for one more than the concentration."""
    if source.gives_means:
        return concentration.clone()
    tries = source.normal((_GAMMA_TRIES, *concentration.shape))
    waits = source.exponential((_GAMMA_TRIES + 1, *concentration.shape))
    d = concentration + 2 / 3
    v = (1 + tries * (9 * d).rsqrt()).clamp(min=1e-4) ** 3
    accepted = -waits[1:] < tries * tries / 2 + d * (1 - v + v.log())
    first = accepted.float().argmax(0, keepdim=True)
    sample = d * v.gather(0, first)[0] * (-waits[0] / concentration).exp()
    return sample.clamp(min=torch.finfo(torch.float32).tiny).to(concentration.dtype)


def sample_dirichlet(source: Source, concentration: Tensor, **_: Any) -> Tensor:
    gammas = standard_gamma(source, concentration)
    return gammas / gammas.sum(-1, keepdim=True)


def poisson(source: Source, input: Tensor, *_: Any, **__: Any) -> Tensor:
    if not source.gives_means:
        raise Unserved("a Poisson draw cannot be made from a fixed amount of standard noise")
    return input.clone()


def binomial(source: Source, count: Tensor, prob: Tensor, *_: Any, **__: Any) -> Tensor:
    if not source.gives_means:
        raise Unserved("a binomial draw cannot be made from a fixed amount of standard noise")
    return count * prob


SAMPLERS: dict[str, Callable[..., Tensor]] = {
    sampler.__name__: sampler
    for sampler in (
        *(randn, rand, randn_like, rand_like, normal, bernoulli, randint, randint_like, randperm, multinomial),
        *(normal_, uniform_, exponential_, log_normal_, cauchy_, geometric_, bernoulli_, random_),
        *(gumbel_softmax, standard_gamma, sample_dirichlet, poisson, binomial),
    )
}
"""One whose name ends in an underscore returns what is to be written to its tensor."""
