"""The pass over an exported program that leaves no arithmetic on complex values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from .... import torch_compat
from ....lowering import Unsupported
from ..fourier import OVERLOADS
from .operators import HANDLERS
from .pair import Pair, paired

aten = torch.ops.aten
_PROVENANCE = ("stack_trace", "nn_module_stack", "source_fn_stack", "torch_fn", "custom")
_DEEPEST = 12
"""Decompositions of decompositions: some of PyTorch's go round in a circle."""


def as_real_pairs(program: ExportedProgram) -> ExportedProgram:
    if not any(_concerns(node) for graph in _graphs(program) for node in graph.graph.nodes):
        return program
    program = program.run_decompositions({})  # Writes through views become plain operators.
    with torch.no_grad(), torch_compat.fake_mode_of([node.meta.get("val") for node in program.graph.nodes]):
        for module in _graphs(program):
            _Rewriter(module.graph).run()
            module.recompile()
    for spec, node in zip(program.graph_signature.output_specs, program.graph.output_node().args[0], strict=True):
        if isinstance(node, fx.Node):
            spec.arg.name = node.name
    return program


def _graphs(program: ExportedProgram) -> list[fx.GraphModule]:
    return [module for module in program.graph_module.modules() if isinstance(module, fx.GraphModule)]


def _is_complex(value: Any) -> bool:
    value = value.meta.get("val") if isinstance(value, fx.Node) else value
    return any(
        isinstance(v, complex) or (torch.is_tensor(v) and v.is_complex()) for v in torch_compat.tree_leaves(value)
    )


def _concerns(node: fx.Node) -> bool:
    if node.op != "call_function":
        return False
    return node.target in OVERLOADS or any(map(_is_complex, torch_compat.tree_leaves((node, node.args, node.kwargs))))


def _typed(result: Any, expected: Any) -> Any:
    """A handler's result with the type that the operator had."""
    if isinstance(expected, list | tuple):
        return [_typed(*both) for both in zip(result, expected, strict=True)]
    if not torch.is_tensor(expected):
        return result
    if expected.is_complex():
        return torch_compat.tree_map_only(torch.Tensor, lambda part: part.to(expected.dtype.to_real()), paired(result))
    if isinstance(result, Pair):
        result = (result.re != 0) | (result.im != 0) if expected.dtype == torch.bool else result.re
    return result.to(expected.dtype)


def _decomposed(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """One step of PyTorch's own decomposition, which may again have complex values."""
    result = OVERLOADS.get(overload, overload.decompose)(*args, **kwargs)
    if result is NotImplemented and (decomposition := torch_compat.own_decomposition(overload)):
        result = decomposition(*args, **kwargs)
    if result is NotImplemented:
        raise NotImplementedError
    return result


class _Rewriter:
    def __init__(self, graph: fx.Graph) -> None:
        self.graph = graph
        self.pairs: dict[fx.Node, Pair] = {}
        self.replaced: set[fx.Node] = set()

    def run(self) -> None:
        self._lower(list(self.graph.nodes), depth=0)
        self._rejoin(self.graph.output_node())
        for node in reversed(self.graph.nodes):
            if node in self.pairs or node in self.replaced:
                if node.op == "call_function" and not node.users:
                    self.graph.erase_node(node)
            elif node.target in (aten.view.default, torch_compat.UNSAFE_VIEW):
                node.target = aten.reshape.default  # What was read from a complex tensor now has other strides.
        self.graph.eliminate_dead_code()

    def _lower(self, nodes: Iterable[fx.Node], depth: int) -> None:
        for node in filter(_concerns, nodes):
            if node.target is torch_compat.ASSERT_METADATA:
                self.graph.erase_node(node)
            elif torch_compat.is_overload(node.target):
                self._lower_operator(node, depth)
            elif node.target is not operator.getitem:
                self._rejoin(node)

    def _lower_operator(self, node: fx.Node, depth: int) -> None:
        overload: Any = node.target
        if handler := HANDLERS.get(overload.overloadpacket):
            arguments = fx.node.map_arg((node.args, node.kwargs), partial(self._operand, user=node))
            expected = node.meta["val"]
            result, _ = self._splice(node, lambda *a, **k: _typed(handler(overload, *a, **k), expected), arguments)
            self._bind(node, result)
            return
        refusal = Unsupported(
            f"{overload.overloadpacket.__name__} of complex values has no form in real pairs",
            "write this step with .real and .imag, or with torch.view_as_real",
            node,
        )
        try:
            result, added = self._splice(node, partial(_decomposed, overload), (node.args, node.kwargs))
        except NotImplementedError:
            raise refusal from None
        if depth == _DEEPEST:
            raise refusal
        self._bind(node, result)
        self._lower(added, depth + 1)

    def _operand(self, node: fx.Node, user: fx.Node) -> Any:
        if node not in self.pairs and _is_complex(node):  # A parameter, a constant, an input, or a branch's result.
            self.pairs[node], _ = self._splice(user, lambda z: Pair(*_parts(z)), ((node,), {}))
        return self.pairs.get(node, node)

    def _rejoin(self, user: fx.Node) -> None:
        """Outputs and the operands of control flow stay complex. In ONNX that is a last axis of two."""
        for node in user.all_input_nodes:
            if node in self.pairs:
                joined, _ = self._splice(user, _whole, ((self.pairs[node],), {}))
                user.replace_input_with(node, joined)

    def _bind(self, node: fx.Node, result: Any) -> None:
        self.replaced.add(node)
        if isinstance(result, Pair):
            self.pairs[node] = result
        elif isinstance(result, list | tuple):
            for item in list(node.users):
                self._bind(item, result[item.args[1]])  # type: ignore[index]
        else:
            for user in list(node.users):
                user.args, user.kwargs = fx.node.map_arg((user.args, user.kwargs), lambda n: result if n is node else n)

    def _splice(self, before: fx.Node, function: Callable[..., Any], arguments: Any) -> tuple[Any, list[fx.Node]]:
        """Trace a function of the arguments into the graph. Gives its result, with nodes for tensors, and the nodes."""
        leaves, tree = torch_compat.tree_flatten(arguments)
        inputs = list(dict.fromkeys(leaf for leaf in leaves if isinstance(leaf, fx.Node)))
        result_trees = []

        def flat(*values: Any) -> Any:
            given = dict(zip(inputs, values, strict=True))
            args, kwargs = torch_compat.tree_unflatten(
                [given[x] if isinstance(x, fx.Node) else x for x in leaves], tree
            )
            results, result_tree = torch_compat.tree_flatten(function(*args, **kwargs))
            result_trees.append(result_tree)
            return results

        traced = torch_compat.make_fx(flat, pre_dispatch=True)(*(_distinct(node.meta["val"]) for node in inputs)).graph
        copies = dict(zip(traced.find_nodes(op="placeholder"), inputs, strict=True))
        with self.graph.inserting_before(before):
            results = self.graph.graph_copy(traced, copies)
        added = list(copies.values())[len(inputs) :]
        for node in added:
            node.meta.update({key: before.meta[key] for key in _PROVENANCE if key in before.meta})
        return torch_compat.tree_unflatten(results, result_trees[0]), added


def _distinct(value: Any) -> Any:
    """The tracer tells its inputs apart by identity, and nodes may share one example value."""
    return value.detach() if torch.is_tensor(value) else value


def _parts(z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    both = torch.view_as_real(z)
    return both.select(-1, 0), both.select(-1, 1)


def _whole(z: Pair) -> torch.Tensor:
    return torch.view_as_complex(torch.stack([z.re, z.im], -1))
