"""State that the caller hands back: an argument that the config does not declare, fed by a part of the result."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from ...config.base import nearest
from ...errors import ConversionError, Diagnostic, InputError
from ...graph.arrays import Feed
from ..diagnose.kept_state import are_alike
from ..evidence.probing import ModelRaised, Probe, ProbeSet
from ..model.output_names import OutputPath, dotted
from ..model.repeated_calls import RepeatedCalls
from ..model.wrapped import WrappedModel

_STATE_NAME = re.compile(r"(^|_)(states?|hiddens?|caches?|mems?|memory|memories|past|carry|hx|h0?|hc)($|_)", re.I)


def feed_back_arguments(wrapped: WrappedModel, probes: ProbeSet, example: Probe) -> None:
    """Those that `state` names. With `auto`, each optional one that is named like state and takes one part."""
    config, parts = wrapped.config, _parts_of_result(wrapped)
    for name, output in config.state.items() if isinstance(config.state, dict) else ():
        where, spelled = config.where("state", name), {dotted(path): path for path in parts}
        spelled |= {own: path for path, own in wrapped.outputs.items()}
        if output not in spelled:
            meant = nearest(output, spelled)
            advice = f"did you mean `{meant}`?" if meant else f"its parts are {', '.join(map(dotted, parts)) or 'none'}"
            message = f"`state` feeds `{name}` from `{output}`, which is no part of the model's result"
            raise InputError(Diagnostic(message, where, help=advice))
        wrapped.feed_back(wrapped.fed_back.paths | {name: spelled[output]})
    if isinstance(config.state, dict):
        try:
            _second_call(wrapped, probes, example)
        except ModelRaised as error:
            message = f"the model raises when it is given what `state` feeds it: {error}"
            advice = "name the part of the result that holds the argument's next value"
            raise InputError(Diagnostic(message, error.where or config.where("state"), help=advice)) from None
        return
    for name in filter(_STATE_NAME.search, wrapped.optional_arguments):
        known = wrapped.fed_back.paths
        fitting = list(_fitting_parts(wrapped, probes, example, name, [p for p in parts if p not in known.values()]))
        named = [path for path in fitting if _STATE_NAME.search(str(path[-1]))]
        if len(fitting := named or fitting) > 1:
            message = f"`state: auto` cannot tell which part of the result feeds the argument `{name}`"
            choices = " or ".join(f"`state: {{{name}: {dotted(path)}}}`" for path in fitting)
            raise InputError(Diagnostic(message, wrapped.definition, help=f"write {choices}"))
        wrapped.feed_back(known | dict.fromkeys([name] if fitting else [], fitting[0] if fitting else ()))


def _parts_of_result(wrapped: WrappedModel) -> list[OutputPath]:
    """The outermost, if there are several: the state is never all that a model returns."""
    parts = list(dict.fromkeys(path[:1] for path in wrapped.returned))
    return parts if len(parts) > 1 else []


def _fitting_parts(
    wrapped: WrappedModel, probes: ProbeSet, example: Probe, name: str, parts: list[OutputPath]
) -> Iterator[OutputPath]:
    """Those that the model takes as this argument, and that then change its result. The first is its own answer."""
    known = wrapped.fed_back.paths
    for path in (path for path in parts if path != (0,)):
        with contextlib.suppress(ModelRaised, InputError, ConversionError):
            wrapped.feed_back(known | {name: path})
            later = _second_call(wrapped, probes, example)
            if not are_alike(later, _second_call(wrapped, probes, example, without=name)):
                yield path


def _second_call(wrapped: WrappedModel, probes: ProbeSet, example: Probe, without: str = "") -> Feed:
    calls = RepeatedCalls(wrapped)
    with calls.in_sequence():
        calls.run(example.inputs, keep_state=True)
        wrapped.fed_back.values.pop(without, None)
        return calls.run(probes.values(example.sizes, 1)[0])
