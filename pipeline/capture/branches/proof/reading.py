"""Reads a traced program as terms, following its views and its writes in place."""

from __future__ import annotations

import contextlib
import hashlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.export.graph_signature import InputKind
from torch.fx.node import map_aggregate, map_arg

from ... import torch_compat
from ...to_onnx.size_arithmetic import PYTHON_OPERATORS
from ...tracing.guards import NotAFormula
from ...tracing.trace import Trace
from .forms import FORMS
from .terms import Term, Terms, Unknown

_ARITHMETIC = {**PYTHON_OPERATORS, torch.sym_ite: "where", torch.sym_not: "not"}
_NUMBERS = (torch.SymInt, torch.SymFloat, torch.SymBool, int, float)


@dataclass
class _Memory:
    contents: Term


class _Place:
    """Where a tensor lies: in all of some memory, or in a view of another place."""

    def __init__(self, memory: _Memory, view: Callable[[], Term] | None = None) -> None:
        self.memory, self._view = memory, view
        self._read_from = memory.contents
        self._value = view() if view else memory.contents

    def read(self) -> Term:
        if self._read_from is not self.memory.contents:
            shape, self._read_from = self._value.shape, self.memory.contents
            self._value = self._view() if self._view else self.memory.contents
            _learn_shape(self._value, shape)
        return self._value


def _learn_shape(term: Term, shape: Sequence[Any]) -> None:
    if len(shape) == len(term.shape):
        term.shape = tuple(new if old is None else old for old, new in zip(term.shape, shape, strict=True))


@dataclass
class Reader:
    trace: Trace
    terms: Terms
    numbers: dict[Term, Any]
    """What the region's own trace says of numbers that cannot be worked out here."""
    is_own: bool
    """Only then do the shapes that PyTorch recorded hold in the region. The other trace learns them from this one."""

    def outputs(self) -> Any:
        program = self.trace.program
        inputs, places = iter(range(len(program.graph_signature.input_specs))), []
        for spec, node in zip(program.graph_signature.input_specs, program.graph.nodes, strict=False):
            identity: Any = spec.target
            if spec.kind == InputKind.USER_INPUT:
                identity = next(inputs)
            elif spec.kind == InputKind.CONSTANT_TENSOR:
                identity = _digest(program.constants[spec.target])
            places.append(self._place(node, self._term(node, "input", [identity])))
        return _read(self._run(program.graph_module, places))

    def _run(self, module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        unused: set[torch.fx.Node] = set()
        for node in reversed(module.graph.nodes):
            # PyTorch leaves behind every test that it made of a size.
            if isinstance(node.meta.get("val"), _NUMBERS) and unused.issuperset(node.users):
                unused.add(node)
        for node in module.graph.nodes:
            if node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function" and node not in unused:
                values[node] = self._call(node, *map_arg((node.args, node.kwargs), values.__getitem__))
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    def _call(self, node: torch.fx.Node, args: Any, kwargs: Any) -> Any:
        if node.target is operator.getitem and isinstance(args[0], (list, tuple)):
            return args[0][args[1]]
        if block := torch_compat.block_run_by(node.target, args):
            return self._run(*block)
        if isinstance(node.meta.get("val"), _NUMBERS):
            return self._number(node, _read([*args, *kwargs.values()]))
        if not torch_compat.is_overload(node.target):
            memory = args[0].memory if node.target is operator.getitem else None
            operands = [*args, *sorted(kwargs.items())]
            return self._place(node, lambda: self._term(node, str(node.target), _read(operands)), memory)
        schema = torch_compat.schema_of(node.target)
        given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
        operands = [given.get(argument.name, argument.default_value) for argument in schema.arguments]
        aliased = [(a.alias_info.is_write, x) for a, x in zip(schema.arguments, operands, strict=True) if a.alias_info]
        written = [place for is_write, x in aliased if is_write for place in _places_in(x)]
        if written:
            return self._write(node, self._operation(node, schema, _read(operands)), written)
        viewed = next((x for _, x in aliased if isinstance(x, _Place)), None)
        memory = viewed.memory if viewed else None
        fixed = [x if x is viewed else _read(x) for x in operands]
        return self._place(node, lambda: self._operation(node, schema, _read(fixed)), memory)

    def _place(self, node: torch.fx.Node, value: Term | Callable[[], Term], memory: _Memory | None = None) -> _Place:
        if isinstance(value, Term) or memory is None:
            place = _Place(_Memory(value if isinstance(value, Term) else value()))
        else:
            place = _Place(memory, value)
        self._note_shape(node, place.read())
        return place

    def _write(self, node: torch.fx.Node, result: Term, written: list[_Place]) -> _Place:
        self._note_shape(node, result)
        is_plain = len(written) == 1 and result.shape == written[0].read().shape and result.dtype is not None
        for place in written:
            whole, part = place.memory.contents, place.read()
            if is_plain and part is whole:
                place.memory.contents = result
            else:
                place.memory.contents = self.terms.make("written", (whole, part, result), whole.dtype, whole.shape)
        return written[0] if is_plain else _Place(written[0].memory, lambda: self._after(result, written[0].memory))

    def _after(self, result: Term, memory: _Memory) -> Term:
        """The result of a write whose effect is not followed, as it is after any later ones."""
        return self.terms.make("after", (result, memory.contents), result.dtype, result.shape)

    def _operation(self, node: torch.fx.Node, schema: Any, operands: list[Any]) -> Term:
        # In place or not, the value is the same.
        name = schema.name.partition("::")[2].removesuffix("_")
        form = FORMS.get(name) or FORMS.get(f"{name}.{schema.overload_name}")
        if form and node.target.namespace in ("aten", "pth2trt"):  # type: ignore[union-attr]
            # A TypeError is from an overload that takes other arguments.
            with contextlib.suppress(Unknown, TypeError):
                if term := form(self.terms, node.meta["val"].dtype, *operands):
                    return term
        return self._term(node, f"{schema.name.removesuffix('_')}.{schema.overload_name}", operands)

    def _term(self, node: torch.fx.Node, name: str, operands: Sequence[Any]) -> Term:
        value = node.meta.get("val")
        if isinstance(value, torch.Tensor):
            return self.terms.make(name, operands, value.dtype, [None] * value.dim())
        return self.terms.make(name, operands)

    def _number(self, node: torch.fx.Node, operands: list[Any]) -> Any:
        with contextlib.suppress(Unknown):
            if node.target is torch.ops.aten.sym_size.int and operands[0].shape[operands[1]] is not None:
                return operands[0].shape[operands[1]]
            if node.target is torch.ops.aten.sym_numel.default:
                return self.terms.compute("*", 1, *operands[0].shape)
            if node.target is operator.neg:
                return self.terms.compute("*", -1, *operands)
            if node.target is torch.sym_sum:
                return self.terms.compute("+", 0, *operands[0])
            if node.target in _ARITHMETIC and not (node.target is round and len(operands) > 1):
                return self.terms.compute(_ARITHMETIC[node.target], *operands)
        term = self._term(node, str(node.target), operands)
        if self.is_own and (number := self._settled(node.meta["val"])) is not None:
            self.numbers[term] = number
        return self.numbers.get(term, term)

    def _note_shape(self, node: torch.fx.Node, term: Term) -> None:
        if self.is_own and None in term.shape and isinstance(value := node.meta.get("val"), torch.Tensor):
            _learn_shape(term, [self._settled(size) for size in value.shape])

    def _settled(self, size: Any) -> Any:
        try:
            return size if type(size) is int else self.terms.settle(self.trace.log.formula(size))
        except NotAFormula:
            return None


def _read(value: Any) -> Any:
    def read(each: Any) -> Any:
        if isinstance(each, torch.fx.GraphModule):
            # The body of a `cond` or a loop, whose weights and constants are operands.
            return tuple(getattr(body, "code", None) for body in each.modules())
        return each.read() if isinstance(each, _Place) else _digest(each) if torch.is_tensor(each) else each

    return map_aggregate(value, read)


def _places_in(value: Any) -> list[_Place]:
    return [each for each in (value if isinstance(value, (list, tuple)) else [value]) if isinstance(each, _Place)]


def _digest(tensor: torch.Tensor) -> tuple[Any, ...]:
    values = tensor.detach().to_dense().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
    return tensor.dtype, tuple(tensor.shape), hashlib.sha256(values.view(torch.uint8).numpy().data).digest()
