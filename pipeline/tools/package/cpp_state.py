"""The C++ that gives `pth2trt::Supplier` a model's shapes, state and noise."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from ...config.expressions import names_in, parse_constraint, parse_size
from ...errors import Diagnostic, InputError
from .cpp_shapes import cpp_expression
from .deliverable import Deliverable, quoted


def supplier_header(engine: Deliverable, namespace: str) -> str:
    lines = [
        "// Written by pth2trt: the shapes of the inputs, the first values of the state, and the kinds of noise.",
        "#pragma once\n",
        '#include "state.hpp"\n',
        f"namespace models::{namespace} {{\n",
        "inline pth2trt::Supplier make_supplier() {",
        "  using Sizes = pth2trt::Sizes;",
        "  pth2trt::Profile profile;",
        "  std::vector<pth2trt::StatePair> state;",
        "  std::vector<pth2trt::Noise> noise;",
        *(f"  {line}" for line in (*_profile(engine), *_state(engine), *_noise(engine))),
        "  return {std::move(profile), std::move(state), std::move(noise)};",
        "}\n",
        f"}}  // namespace models::{namespace}\n",
    ]
    return "\n".join(lines)


def _profile(engine: Deliverable) -> Iterator[str]:
    profile = engine.manifest.profile
    order = list(profile.dims)
    terms = {name: f"sizes[{index}]" for index, name in enumerate(order)}
    for name, dim in profile.dims.items():
        yield f"profile.dimensions.push_back({{{quoted(name)}, {dim.min}, {dim.max}, {dim.step}}});"
    for spec in engine.inputs:
        yield f"profile.inputs[{quoted(spec.name)}] = {{"
        for size in map(str, spec.shape):
            read = _braced(sorted(map(order.index, names_in(size))))
            yield f"    {{{quoted(size)}, {read}, {_lambda('std::int64_t', cpp_expression(parse_size(size), terms))}}},"
        yield "};"
    met = " && ".join(cpp_expression(parse_constraint(each), terms) for each in profile.constraints)
    yield f"profile.meets_constraints = {_lambda('bool', met or 'true')};"


def _state(engine: Deliverable) -> Iterator[str]:
    for index, (pair, spec, first) in enumerate(engine.state()):
        data = np.frombuffer(first.tobytes(), np.uint8).tolist()
        yield f"static const unsigned char first{index}[] = {{"
        yield from (f"    {line}" for line in textwrap.wrap(", ".join(map(str, data or [0])), 110))
        yield "};"
        fields = quoted(pair.input), quoted(pair.output), np.dtype(spec.dtype).itemsize, _braced(first.shape)
        yield f"state.push_back({_braced([*fields, f'pth2trt::Bytes(first{index}, first{index} + {len(data)})'])});"


def _noise(engine: Deliverable) -> Iterator[str]:
    for spec in engine.inputs:
        if spec.noise and spec.dtype not in ("float32", "float16"):
            problem = f"the C++ class draws noise in float32 and float16, and {spec.name!r} is {spec.dtype}"
            raise InputError(Diagnostic(problem, help="write `export: {noise: zero}`, or use `pth2trt.load`"))
        if spec.noise:
            is_normal, is_half = (str(flag).lower() for flag in (spec.noise == "normal", spec.dtype == "float16"))
            yield f"noise.push_back({{{quoted(spec.name)}, /*is_normal=*/{is_normal}, /*is_half=*/{is_half}}});"


def _lambda(result: str, expression: str) -> str:
    return f"[](const Sizes&{' sizes' if 'sizes' in expression else ''}) -> {result} {{ return {expression}; }}"


def _braced(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"
