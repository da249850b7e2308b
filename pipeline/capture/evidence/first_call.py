"""Chooses the size to trace at, and makes sure that the model runs at all."""

from __future__ import annotations

from collections.abc import Iterator

from ...checks.probe_sizes import feed_bytes, halved, probe_sizes
from ...config import Config
from ...config.profile import Profile, Sizes, describe
from ...errors import Diagnostic, InputError
from ..diagnose.causes import help_for_raising
from .probing import ModelRaised, Probe, ProbeSet

_BUDGET_SHARE = 64
"""Activations are many times the inputs, and their size is not known before the first trace."""


def first_answer(probes: ProbeSet, config: Config) -> Probe:
    tried = []
    for sizes in _candidates(probes.profile, probes.budget.bytes // _BUDGET_SHARE, config.quick):
        tried.append(probes.at(sizes))
        if tried[-1].outputs:
            return tried[-1]
    probes.add_data()
    if probes.answered:
        return probes.answered[0]
    probe = next((probe for probe in tried if probe.sizes == probes.profile.corner("opt")), tried[0])
    assert probe.raised
    inputs = ", ".join(f"{s.name}: {s.dtype}{list(s.shape_at(probe.sizes))}" for s in probes.profile.inputs)
    raise InputError(
        Diagnostic(
            f"the model raises at {describe(probe.sizes)}: {probe.raised}",
            probe.raised.where or config.where("inputs"),
            (f"it was given {inputs}",),
            _advice(probes, probe.sizes),
        )
    )


def _advice(probes: ProbeSet, sizes: Sizes) -> str:
    """A probe keeps only the error's summary, so the model is called again."""
    try:
        probes.reference.run(probes.random(sizes))
    except ModelRaised as raised:
        return help_for_raising(raised.__cause__ or raised, probes.profile)
    return ""


def smallest_plain_size(profile: Profile) -> Sizes:
    return profile.nearest_allowed(_unremarkable(profile, profile.corner("min")))


def _candidates(profile: Profile, max_bytes: int, quick: bool) -> Iterator[Sizes]:
    if quick:
        yield smallest_plain_size(profile)
    opt = halved(profile, profile.corner("opt"), lambda sizes: feed_bytes(profile, sizes) <= max_bytes)
    opt = profile.nearest_allowed(opt)
    yield profile.nearest_allowed(_unremarkable(profile, opt))
    yield opt
    yield from probe_sizes(profile)


def _unremarkable(profile: Profile, near: Sizes) -> Sizes:
    """Models take short cuts at 1, at square sizes and at round ones, and opt is often all three."""
    chosen: Sizes = {}
    for name, dim in profile.dims.items():
        centre = dim.sizes.index(near[name])
        nearby = dim.sizes[max(0, centre - 3) : centre + 4]
        chosen[name] = min(
            nearby,
            key=lambda size: (size < 2, size in chosen.values(), size > 4 and size % 2 == 0, abs(size - near[name])),
        )
    return chosen
