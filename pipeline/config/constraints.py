"""The entries of `constraints`, checked against `dims` and joined to the profile."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from pydantic import BeforeValidator

from ..errors import Diagnostic, InputError, SourceLine
from .base import nearest
from .document import YamlDocument
from .expressions import names_of, parse_constraint, value_of
from .inputs_section import DimSettings
from .profile import Dim, Profile, Sizes, describe

_MAX_NAMES = 8
_SIGNS = {"≤": "<=", "=<": "<=", "≥": ">=", "=>": ">=", "≠": "!=", "×": "*", "&&": " and ", "||": " or "}


def _constraint(value: Any) -> str:
    if not isinstance(value, str) or len(value) > 200:
        raise ValueError("must be a comparison of sizes, such as `past + new <= 448`, in at most 200 characters")
    for typed, meant in _SIGNS.items():
        value = value.replace(typed, meant)
    text = " ".join(re.sub(r"(?<![<>=!])=(?!=)", "==", value).split())
    if not names_of(parse_constraint(text)):
        raise ValueError(f"`{text}` names no dimension: write numbers with no separator")
    return text


Constraint = Annotated[str, BeforeValidator(_constraint)]


def constrained(
    profile: Profile, constraints: Sequence[str], dims: Mapping[str, DimSettings], document: YamlDocument
) -> Profile:
    """The profile with its constraints. An `opt` that was left to its default moves to where they allow."""
    if faults := list(_faults(profile, constraints, list(dims), document)):
        raise InputError(*faults)
    profile = replace(profile, constraints=tuple(dict.fromkeys(constraints)))
    if len(profile.region.ranges) > _MAX_NAMES:
        message = f"`constraints` name more than {_MAX_NAMES} dimensions, which is the limit"
        raise InputError(Diagnostic(message, document.where("constraints")))
    opt = {name: dim.opt for name, dim in profile.dims.items()}
    stated = {name: Dim(size, size, size) for name, size in opt.items() if dims[name].opt is not None}
    if (tuned := replace(profile, dims=profile.dims | stated).region.nearest(opt, opt)) is None:
        raise InputError(_unmet(profile, opt, document.where("constraints", constraints.index(profile.broken_by(opt)))))
    return replace(profile, dims={name: replace(dim, opt=tuned[name]) for name, dim in profile.dims.items()})


def _faults(
    profile: Profile, constraints: Sequence[str], declared: list[str], document: YamlDocument
) -> Iterator[Diagnostic]:
    for index, constraint in enumerate(constraints):
        tree, where = parse_constraint(constraint), document.where("constraints", index)
        unknown = sorted(names_of(tree) - profile.dims.keys())
        for name in unknown:
            problem = "is in no input's shape" if name in declared else "is not in `dims`"
            meant = nearest(name, profile.dims)
            advice = f"did you mean `{meant}`?" if meant else f"the dimensions are: {', '.join(profile.dims) or 'none'}"
            yield Diagnostic(f"`{name}` in the constraint `{constraint}` {problem}", where, help=advice)
        if not unknown and len(names_of(tree)) <= _MAX_NAMES and (sizes := _bad_divisor(tree, profile.dims)):
            yield Diagnostic(f"the constraint `{constraint}` divides by less than 1 at {describe(sizes)}", where)


def _bad_divisor(tree: ast.expr, dims: Mapping[str, Dim]) -> Sizes | None:
    names = sorted(names_of(tree))
    divisions = (ast.Div, ast.FloorDiv, ast.Mod)
    divisors = [node.right for node in ast.walk(tree) if isinstance(node, ast.BinOp) and isinstance(node.op, divisions)]
    for corner in itertools.product(*((dims[name].min, dims[name].max) for name in names)):
        sizes = dict(zip(names, corner, strict=True))
        if any(value_of(divisor, sizes) < 1 for divisor in reversed(divisors)):  # the inner ones first
            return sizes
    return None


def _unmet(profile: Profile, opt: Sizes, where: SourceLine | None) -> Diagnostic:
    def named(sizes: Sizes) -> str:
        return describe({name: sizes[name] for name in profile.region.ranges})

    if allowed := profile.region.nearest(opt, opt):
        message = f"the sizes at `opt` ({named(opt)}) break the constraint `{profile.broken_by(opt)}`"
        return Diagnostic(message, where, help=f"TensorRT tunes for them: choose others, such as {named(allowed)}")
    message = f"found no sizes in `dims` that meet {' and '.join(f'`{each}`' for each in profile.constraints)}"
    return Diagnostic(message, where, help="correct the constraint or the ranges, or state an `opt` that meets it")
