"""The C++ statements that refuse shapes outside `dims` and `constraints`."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping

from ...config.expressions import comparisons, names_in, names_of, parse_constraint, parse_size
from ...config.profile import Profile, TensorSpec
from .deliverable import quoted

_INFIX: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.And: "&&",
    ast.Or: "||",
}


def shape_checks(profile: Profile, fields: Mapping[str, TensorSpec]) -> Iterator[str]:
    """`fields` are the members of `inputs`."""
    axes = []
    for field, spec in fields.items():
        for axis, size in enumerate(spec.shape):
            if dim := profile.dims.get(str(size)):
                allowed = f"{{{quoted(str(size))}, {dim.min}, {dim.max}, {dim.step}}}"
                yield f"pth2trt::require_size(inputs.{field}.shape, {axis}, {allowed});"
            if isinstance(size, str):
                axes.append((size, f"pth2trt::size_at(inputs.{field}.shape, {axis})"))
    for constraint in profile.constraints:
        yield from _require(constraint, profile, axes)


def _require(constraint: str, profile: Profile, axes: list[tuple[str, str]]) -> Iterator[str]:
    """A dimension that is no axis by itself, as `past` in `past+new`, is sought among its sizes."""
    tree = parse_constraint(constraint)
    known = {size: text for size, text in reversed(axes) if size in profile.dims}
    sought = names_of(tree) - known.keys()
    for _ in axes:
        sought = sought.union(*(names_in(size) - known.keys() for size, _ in axes if names_in(size) & sought))
    if not sought:
        yield f"pth2trt::require_constraint({cpp_expression(tree, known)}, {quoted(constraint)});"
        return
    counters = {name: f"size{index}" for index, name in enumerate(sorted(sought))}
    fits = [
        f"{cpp_expression(parse_size(size), known | counters)} == {text}"
        for size, text in axes
        if names_in(size) & sought
    ]
    yield from ("{", "  bool met = false;")
    for name, counter in counters.items():
        dim = profile.dims[name]
        yield f"  for (std::int64_t {counter} = {dim.min}; !met && {counter} <= {dim.max}; {counter} += {dim.step})"
    yield f"    met = {' && '.join([*fits, cpp_expression(tree, known | counters)])};"
    yield from (f"  pth2trt::require_constraint(met, {quoted(constraint)});", "}")


def cpp_expression(node: ast.expr, names: Mapping[str, str]) -> str:
    if isinstance(node, ast.BinOp):
        left, right = cpp_expression(node.left, names), cpp_expression(node.right, names)
        if type(node.op) in _INFIX:
            return f"({left} {_INFIX[type(node.op)]} {right})"
        return f"pth2trt::{'modulo' if isinstance(node.op, ast.Mod) else 'floor_divide'}({left}, {right})"
    if isinstance(node, ast.BoolOp):
        return "(" + f" {_INFIX[type(node.op)]} ".join(cpp_expression(part, names) for part in node.values) + ")"
    if isinstance(node, ast.Compare):
        links = (
            f"{cpp_expression(a, names)} {_INFIX[type(op)]} {cpp_expression(b, names)}"
            for a, op, b in comparisons(node)
        )
        return f"({' && '.join(links)})"
    return names[node.id] if isinstance(node, ast.Name) else f"{ast.literal_eval(node)}LL"
