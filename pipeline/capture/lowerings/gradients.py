"""Gradients that are taken inside `forward`, such as the forces of a learnt energy.

torch.export records operators above autograd, and so loses the backward pass. Decomposing a program traces it again,
below autograd. So the first trace only marks where gradients are asked for, and the second really takes them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import torch_compat
from ..lowering import Lowering, Unsupported
from .vision.arguments import when_exporting

aten = torch.ops.aten
_LIBRARY = torch.library.Library("pth2trt", "FRAGMENT")
_LIBRARY.define("variable_(Tensor(a!) x) -> Tensor(a!)")
_LIBRARY.define("gradients(Tensor[] outputs, Tensor[] inputs, Tensor[] weights, bool create_graph) -> Tensor[]")
_LIBRARY.impl("variable_", lambda x: x, "CompositeExplicitAutograd")
torch.library.register_fake(
    "pth2trt::gradients", lambda outputs, inputs, *_: [x.new_empty(x.shape) for x in inputs], lib=_LIBRARY
)
_VARIABLE, _GRADIENTS = torch.ops.pth2trt.variable_.default, torch.ops.pth2trt.gradients.default


def _requires_grad(x: Tensor, requires_grad: bool = True) -> Any:
    if requires_grad and not x.requires_grad:
        _VARIABLE(x)
    return NotImplemented


def _made_as_variable(factory: Any, *args: Any, requires_grad: bool = False, **kwargs: Any) -> Any:
    return factory(*args, **kwargs).requires_grad_() if requires_grad else NotImplemented


def _listed(tensors: Any) -> list[Any]:
    return list(tensors) if isinstance(tensors, Sequence) else [tensors]


def _steps_before(outputs: Sequence[Tensor]) -> set[Any]:
    """The nodes of autograd's own graph that these were computed from."""
    pending: list[Any] = [torch.autograd.graph.get_gradient_edge(output).node for output in outputs]
    seen = set()
    while pending:
        if (step := pending.pop()) is not None and step not in seen:
            seen.add(step)
            pending += (earlier for earlier, _ in step.next_functions)
    return seen


def _grad(
    outputs: Any,
    inputs: Any,
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    if is_grads_batched:
        raise Unsupported("batched gradients cannot be exported", "take one gradient for each row of `grad_outputs`")
    outputs, inputs = _listed(outputs), _listed(inputs)
    given = [None] * len(outputs) if grad_outputs is None else _listed(grad_outputs)
    weights = [torch.ones_like(y) if weight is None else weight for y, weight in zip(outputs, given, strict=True)]
    found = [each if create_graph else each.detach() for each in _GRADIENTS(outputs, inputs, weights, create_graph)]
    # PyTorch 2.8 keeps gradients off while it traces, so nothing tells which inputs are unused.
    if not all(output.requires_grad for output in outputs):
        return tuple(found)
    steps = _steps_before(outputs)
    return tuple(
        gradient if materialize_grads or torch.autograd.graph.get_gradient_edge(x).node in steps else None
        for x, gradient in zip(inputs, found, strict=True)
    )


def _backward(
    tensors: Any, gradient: Any = None, retain_graph: Any = None, create_graph: bool = False, **options: Any
) -> None:
    """Fills in `.grad`, though not of the weights unless they are asked for: nothing but training reads those."""
    leaves = (step.variable for step in _steps_before(_listed(tensors)) if hasattr(step, "variable"))
    inputs = _listed(options.get("inputs") or [x for x in leaves if not isinstance(x, torch.nn.Parameter)])
    if not inputs:
        raise Unsupported(
            "`backward` leaves its results in weights or hooks here, which an engine lacks",
            "call torch.autograd.grad(output, tensor) for each tensor whose gradient is needed",
        )
    found = _grad(tensors, inputs, options.get("grad_tensors", gradient), create_graph=create_graph)
    for x, each in zip(inputs, found, strict=True):
        x.grad = each if x.grad is None else x.grad + each


def _variable(x: Tensor) -> Tensor:
    return x if x.requires_grad else x.detach().requires_grad_()


def _gradients(outputs: list[Tensor], inputs: list[Tensor], weights: list[Tensor], create_graph: bool) -> list[Tensor]:
    # The first trace cannot tell that the derivative of a linear function depends on nothing.
    varying = [index for index, output in enumerate(outputs) if output.requires_grad]
    if not varying:
        return [torch.zeros_like(x) for x in inputs]
    outputs, weights = ([tensors[index] for index in varying] for tensors in (outputs, weights))
    found = torch.autograd.grad(outputs, inputs, weights, True, create_graph, materialize_grads=True)
    return list(found)


def _retarget(program: Any, functions: dict[Any, Any]) -> bool:
    """The next trace of the program calls these in place of its operators. False if it has none of them."""
    found = False
    for module in program.graph_module.modules():
        if nodes := [node for node in module.graph.nodes if node.target in functions]:
            for node in nodes:
                node.target = functions[node.target]
            module.recompile()
            found = True
    return found


def _take_gradients(program: Any) -> Any:
    if not _retarget(program, {_GRADIENTS: _gradients}):
        # Many models mark a variable only for training. A second trace would take their attention apart.
        _retarget(program, {_VARIABLE: aten.alias.default})
        return program
    _retarget(program, {_VARIABLE: _variable})
    program = torch_compat.retraced_with_autograd(program)
    # PyTorch applies no table's decomposition to these two.
    _retarget(program, {aten.silu_backward.default: _silu_backward, aten.mish_backward.default: _mish_backward})
    return program


def _grad_and_value(function: Any, argnums: Any, has_aux: bool, args: Any, kwargs: Any) -> Any:
    """What `torch.func.grad` and `grad_and_value` come to."""
    args, places = list(args), _listed(argnums)
    with torch.enable_grad():
        for place in places:
            args[place] = torch_compat.tree_map_only(Tensor, _variable, args[place])
        result = function(*args, **kwargs)
        inputs, layout = torch_compat.tree_flatten(tuple(args[place] for place in places))
        found = _grad(result[0] if has_aux else result, inputs, create_graph=True, materialize_grads=True)
    gradients = torch_compat.tree_unflatten(found, layout)
    return gradients[0] if isinstance(argnums, int) else gradients, result


def _convolution_backward(
    slope: Tensor,
    x: Tensor,
    weight: Tensor,
    bias_sizes: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> Any:
    if wanted[1] or wanted[2]:
        raise Unsupported("the gradient of a convolution's weights cannot be exported", "take that of its input only")
    none = [0] * (x.dim() - 2)
    if transposed:
        return aten.convolution(slope, weight, None, stride, padding, dilation, False, none, groups), None, None
    # A stride may leave the end of the input unread. Those places get zeros, however many they are.
    whole = aten.convolution(slope, weight, None, stride, none, dilation, True, none, groups)
    for axis, (step, margin) in enumerate(zip(stride, padding, strict=True), 2):
        whole = torch.constant_pad_nd(whole, [0, 0] * (x.dim() - 1 - axis) + [0, step - 1])
        whole = whole.narrow(axis, margin, x.shape[axis])
    return whole, None, None


def _silu_backward(slope: Tensor, x: Tensor) -> Tensor:
    gate = x.sigmoid()
    return slope * gate * (1 + x * (1 - gate))


def _mish_backward(slope: Tensor, x: Tensor) -> Tensor:
    gate = torch.nn.functional.softplus(x).tanh()
    return slope * (gate + x * x.sigmoid() * (1 - gate * gate))


_FACTORIES = (torch.tensor, torch.zeros, torch.ones, torch.full, torch.zeros_like, torch.ones_like, torch.full_like)

GRADIENTS = Lowering(
    "gradients",
    """`torch.autograd.grad`, `backward` and `torch.func.grad` inside the model, as operators of the graph.

    Gradients of gradients work too. Hooks do not run, and a custom `autograd.Function` is differentiated as its
    `forward` is written, so a model that relies on either is refused.
    """,
    calls={
        torch.autograd.grad: when_exporting(_grad),
        torch.autograd.backward: when_exporting(_backward),
        Tensor.backward: when_exporting(_backward),
        Tensor.requires_grad_: when_exporting(_requires_grad),
        Tensor.requires_grad.__set__: when_exporting(_requires_grad),  # type: ignore[attr-defined]
        **{factory: when_exporting(_made_as_variable, factory) for factory in _FACTORIES},
    },
    patches={torch_compat.GRAD_AND_VALUE: lambda _: _grad_and_value},
    rewrite=_take_gradients,
    decompositions={aten.convolution_backward.default: _convolution_backward},
)
