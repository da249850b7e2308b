"""Every private name of PyTorch that pth2trt uses, and every difference between its releases.

Apart from ATen's operators, whose schemas PyTorch keeps, a name is looked up when it is used. A release that has
moved one then fails the canary, and not the import.
"""

from __future__ import annotations

import pkgutil
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch

TESTED_RELEASES = ("2.8", "2.11", "2.14", "2.16")
"""Those on which the whole corpus has passed: see `make test-torch`."""


def is_tested(version: str) -> bool:
    """A nightly or a vendor's snapshot, such as `2.11.0a0+git`, is not the release that it is named after."""
    release = re.fullmatch(r"(\d+\.\d+)\.\d+(\+.*)?", version)
    return release is not None and release[1] in TESTED_RELEASES


_FUNCTIONS: list[str] = []


def _function(name: str) -> Callable[..., Any]:
    """Stands for `module:attribute`, and looks it up at each call."""
    _FUNCTIONS.append(name)
    return lambda *args, **kwargs: pkgutil.resolve_name(name)(*args, **kwargs)


def missing_functions() -> Iterator[str]:
    for name in _FUNCTIONS:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            yield name.replace(":", ".")


# Modules, tensors and checkpoints

without_function_modes = _function("torch._C:DisableTorchFunction")
tree_flatten = _function("torch.utils._pytree:tree_flatten")
tree_unflatten = _function("torch.utils._pytree:tree_unflatten")
tree_leaves = _function("torch.utils._pytree:tree_leaves")
tree_map_only = _function("torch.utils._pytree:tree_map_only")

PARAMETERS, BUFFERS, SUBMODULES = "_parameters", "_buffers", "_modules"
"""The attributes under which a module keeps each."""
PARSE_TO = "_parse_to"
"""The function that reads the arguments of `Module.to`."""
NEEDS_INDEX_BOUNDS = torch.__version__ < "2.9"
"""Whether indexing at a number that depends on values must be told that it lies within the tensor."""
IS_ALL_TRUE = torch._is_all_true
GRAD_AND_VALUE = "torch._functorch.eager_transforms:grad_and_value_impl"
TENSOR_METHODS_MODULE = "torch._tensor"


def intercepting_operators(handler: Callable[[Any, Any, dict[str, Any]], Any]) -> Any:
    """A context in which every ATen operator, TorchScript's too, is `handler(operator, args, kwargs)`."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Interceptor(TorchDispatchMode):
        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handler(func, args, kwargs or {})

    return Interceptor()  # type: ignore[no-untyped-call]


def writes_to_an_argument(operator: Any) -> bool:
    return bool(operator._schema.is_mutable)


def written_arguments(operator: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    arguments = operator._schema.arguments
    given = dict(zip((argument.name for argument in arguments), args, strict=False)) | kwargs
    return [given.get(each.name) for each in arguments if each.alias_info and each.alias_info.is_write]


def storage_of(tensor: torch.Tensor) -> int:
    """The same for all the views of one memory, for as long as one of them lives."""
    with without_function_modes():
        return int(tensor.untyped_storage()._cdata)


def base_of(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor that this is a view of, or else itself."""
    return tensor if tensor._base is None else tensor._base


@contextmanager
def unobserved() -> Iterator[None]:
    """Inside, no mode that is watching or altering the model's operators sees one."""
    with without_function_modes(), _without_dispatch_modes():
        yield


def uncompiled(module: Any) -> torch.nn.Module | None:
    """The module inside the wrapper that `torch.compile` returns."""
    return module.get_submodule("_orig_mod") if type(module).__name__ == "OptimizedModule" else None


def recurrent_weights(layer: torch.nn.RNNBase) -> Any:
    layer._update_flat_weights()
    return layer._flat_weights


def module_versions(state: Any) -> Any:
    """What a state dict tells each module's loading hook."""
    return getattr(state, "_metadata", None)


def set_module_versions(state: Any, versions: Any) -> None:
    state._metadata = versions


def rebuild_tensor(function: str, *arguments: Any) -> Any:
    """Calls the function of this name that a checkpoint's pickle asks for."""
    return getattr(torch._utils, function)(*arguments)


# TorchScript, which PyTorch is removing. In 2.16, `load` and `trace` are left only under these names.


def load_torchscript(path: Path) -> Any:
    return pkgutil.resolve_name("torch.jit._serialization:load")(path, map_location="cpu")


def trace_torchscript(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> Any:
    return pkgutil.resolve_name("torch.jit._trace:trace")(module, inputs, check_trace=False)


def is_torchscript(module: torch.nn.Module) -> bool:
    return isinstance(module, getattr(torch.jit, "ScriptModule", ()))


def is_tracer_warning(category: type[Warning]) -> bool:
    return issubclass(category, pkgutil.resolve_name("torch.jit._trace:TracerWarning"))


def is_torchscript_tracing() -> bool:
    return hasattr(torch.jit, "is_tracing") and torch.jit.is_tracing()


# Operators

_aten = torch.ops.aten
ASSERT_METADATA = _aten._assert_tensor_metadata.default
CDIST = _aten._cdist_forward.default
EIGH = _aten._linalg_eigh.default
NEGATED_VIEW = _aten._neg_view.default
PDIST = _aten._pdist_forward.default
SVD = _aten._linalg_svd.default
TO_COPY = _aten._to_copy
UNIQUE = _aten._unique2.default
UNSAFE_VIEW = _aten._unsafe_view.default
ADAPTIVE_AVG_POOL = "_adaptive_avg_pool{axes}d"
UPSAMPLE_ANTIALIASED = "_upsample_{mode}2d_aa"
UPSAMPLE_NEAREST_EXACT = "_upsample_nearest_exact{axes}d"


def native_functions(name: str) -> list[Any]:
    """The function of this name that `torch.nn.functional` calls in turn, if there is one."""
    home = getattr(torch._C, "_nn", None)
    return [getattr(home, name)] if hasattr(home, name) else []


def grouped_products() -> list[Any]:
    """The function behind `torch.nn.functional.grouped_mm`, which is older than that name."""
    return [torch._grouped_mm] if hasattr(torch, "_grouped_mm") else []


def is_overload(target: Any) -> bool:
    return isinstance(target, torch._ops.OpOverload)


def python_operators(skipped_namespaces: tuple[str, ...]) -> list[Any]:
    """The overloads whose CPU kernel is written in Python. One in C++ would read a traced tensor's memory."""
    found = []
    for namespace, name, key in sorted(entry.split("/") for entry in torch.library._impls):
        if key in ("CPU", "CompositeExplicitAutograd") and namespace not in skipped_namespaces:
            packet, _, overload = name.partition(".")
            found.append(getattr(getattr(getattr(torch.ops, namespace), packet, None), overload or "default", None))
    return [overload for overload in found if overload is not None]


def schema_of(overload: Any) -> Any:
    return overload._schema


def block_run_by(target: Any, args: Any) -> tuple[torch.fx.GraphModule, Any] | None:
    """The body and the inputs of a `with torch.no_grad()` or `with torch.autocast()` block."""
    body = {"wrap_with_set_grad_enabled": 1, "wrap_with_autocast": 4}.get(getattr(target, "__name__", ""))
    return None if body is None else (args[body], args[body + 1 :])


def own_decomposition(overload: Any) -> Callable[..., Any] | None:
    return torch._decomp.decomposition_table.get(overload)


# Frames


def module_called_in(frame: FrameType) -> torch.nn.Module | None:
    return frame.f_locals.get("self") if frame.f_code.co_name == "_call_impl" else None


def is_assertion(frame: FrameType) -> bool:
    return frame.f_code is torch._assert.__code__


def reads_size_as_number(frame: FrameType) -> bool:
    return frame.f_code.co_name in ("guard_int", "guard_float")


def interpreted_node(error: BaseException) -> torch.fx.Node | None:
    """The innermost FX node, with a source line, that an interpreter was running when it raised this."""
    found = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name in ("run_node", "run"):
            node = frame.f_locals.get("n") or frame.f_locals.get("node")
            if isinstance(node, torch.fx.Node) and node.meta.get("stack_trace"):
                found = node
    return found


# Symbolic sizes

_SHAPES = "torch.fx.experimental.symbolic_shapes"
assume = _function("torch:_check")
statically_known_true = _function(f"{_SHAPES}:statically_known_true")
guard_or_false = _function(f"{_SHAPES}:guard_or_false")
depends_on_values = _function(f"{_SHAPES}:has_free_unbacked_symbols")

_OPERATOR_OF_CLASS = {
    "Add": "+",
    "Mul": "*",
    "Equality": "==",
    "Unequality": "!=",
    "StrictLessThan": "<",
    "LessThan": "<=",
    "StrictGreaterThan": ">",
    "GreaterThan": ">=",
    "ITE": "where",
    "ToFloat": "float",
    "RoundToInt": "round",
    "BitwiseFn_bitwise_and": "&",
    "BitwiseFn_bitwise_or": "|",
    "BitwiseFn_bitwise_xor": "^",
    **dict.fromkeys(("FloorDiv", "CleanDiv"), "//"),
    **dict.fromkeys(("Mod", "PythonMod"), "%"),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), "/"),
    **dict.fromkeys(("Pow", "PowByNatural", "FloatPow"), "**"),
    **dict.fromkeys(("TruncToInt", "TruncToFloat"), "int"),
    **dict.fromkeys(("FloorToInt", "floor"), "floor"),
    **dict.fromkeys(("CeilToInt", "ceiling"), "ceil"),
}


def operator_of(expression: Any) -> str:
    """What Python calls the outermost function of a SymPy expression, most of which are PyTorch's own classes."""
    name = type(expression).__name__
    return _OPERATOR_OF_CLASS.get(name, name.removeprefix("OpaqueUnaryFn_").lower())


def expression_of(value: Any) -> Any:
    """A symbolic number as a SymPy expression, and anything else as it is."""
    return value.node.expr if isinstance(value, (torch.SymInt, torch.SymFloat, torch.SymBool)) else value


def unsimplified_expression_of(value: torch.SymInt | torch.SymBool) -> Any:
    """Without the substitutions that follow from earlier guards."""
    return value.node._expr


def arose_before(symbol: Any, other: Any) -> bool:
    """Of two SymPy symbols, of which the second stands for a value. Those are numbered as they arise."""
    own, others = (re.fullmatch(r"(?:u|zuf)(\d+)", each.name) for each in (symbol, other))
    return own is None or (others is not None and int(own[1]) < int(others[1]))


def evaluate_expression(values: dict[Any, Any], expression: Any) -> Any:
    """A SymPy expression as a symbolic number, given one for each of its symbols."""
    analysis = pkgutil.resolve_name("torch.utils._sympy.reference:PythonReferenceAnalysis")
    return pkgutil.resolve_name("torch.utils._sympy.interp:sympy_interp")(analysis, values, expression)


def symbolic_math(*names: str) -> dict[Any, str]:
    """The functions that stand in a program for these of `math`, each with its name."""
    return {getattr(torch, f"_sym_{name}"): name for name in names}


def apply_symbolic_math(name: str, value: torch.SymFloat) -> Any:
    return getattr(value, f"__sym_{name}__")()


class _WatchedGuards(list[Any]):
    on_guard: Callable[[Any], None]

    def append(self, guard: Any) -> None:
        super().append(guard)
        self.on_guard(guard.expr)


class ShapeEnvironment:
    """What PyTorch has assumed about the sizes of one trace, as SymPy expressions."""

    def __init__(self, size: Any, on_guard: Callable[[Any], None]) -> None:
        """`on_guard` is called with each guard so far, and with each later one as it arises."""
        self._environment = size.node.shape_env
        watched = _WatchedGuards()
        watched.on_guard = on_guard
        for earlier in self._environment.guards:
            watched.append(earlier)
        self._environment.guards = watched

    def runtime_assertions(self) -> list[Any]:
        return [check.expr for checks in self._environment.deferred_runtime_asserts.values() for check in checks]

    def bounds(self, symbol: Any) -> tuple[Any, Any]:
        bounds = self._environment.var_to_range[symbol]
        return bounds.lower, bounds.upper


def checks_its_sizes(program: torch.nn.Module) -> bool:
    """Whether the graph of an exported program's `module()` tests the sizes of its inputs. In 2.8 it never does."""
    return hasattr(program, "_guards_fn")


def is_undecided_condition(error: BaseException) -> bool:
    """Whether Python asked about a symbolic number that only a tensor's values decide."""
    return type(error).__name__ == "GuardOnDataDependentSymNode" or "data-dependent" in str(error)


@contextmanager
def noting_undecided_conditions(note: Callable[[BaseException], None]) -> Iterator[None]:
    """Each such error goes to `note` as it is made, since `range(n)` raises one outside any torch function."""
    kind = pkgutil.resolve_name(f"{_SHAPES}:GuardOnDataDependentSymNode")
    initialise = kind.__init__

    def noted(error: BaseException, *args: Any, **kwargs: Any) -> None:
        initialise(error, *args, **kwargs)
        note(error)

    with patch.object(kind, "__init__", noted):
        yield


def is_unknown_result(error: BaseException) -> bool:
    """Whether an operator was traced that returns a Python value, which only a tensor's values decide."""
    return type(error).__name__ == "DataDependentOutputException"


# Tracing

is_traced = _function("torch._subclasses.fake_tensor:is_fake")
fake_mode_of = _function("torch._guards:detect_fake_mode")
make_fx = _function("torch.fx.experimental.proxy_tensor:make_fx")
_proxy_mode = _function("torch.fx.experimental.proxy_tensor:get_proxy_mode")
_proxy_slot = _function("torch.fx.experimental.proxy_tensor:get_proxy_slot")
_without_proxy_mode = _function("torch.fx.experimental.proxy_tensor:disable_proxy_modes_tracing")
_without_fake_mode = _function("torch._subclasses.fake_tensor:unset_fake_temporarily")
_without_dispatch_modes = _function("torch.utils._python_dispatch:_disable_current_modes")
_with_settings = _function("torch.fx.experimental._config:patch")


def constant_of(traced: torch.Tensor) -> torch.Tensor | None:
    """The real values of a traced tensor, where PyTorch has kept them."""
    return getattr(traced, "constant", None)


def set_constant(traced: Any, values: torch.Tensor) -> None:
    with _without_fake_mode(), _without_dispatch_modes():
        traced.constant = values.clone()


def forget_constant(traced: Any) -> None:
    if constant_of(traced) is not None:
        traced.fake_mode.fake_tensor_converter.invalidate_constant_aliases(traced.constant)


@contextmanager
def unrecorded() -> Iterator[None]:
    """Inside, operators work out shapes as ever, and leave nothing in the graph."""
    mode = fake_mode_of()
    try:
        with _without_proxy_mode(), mode.shape_env.ignore_fresh_unbacked_symbols():
            yield
    finally:
        # Tensors remember the symbols for their values, which no node would then define.
        mode.epoch += 1


def set_item(traced: Any, value: int | torch.SymInt) -> None:
    """What `item()` gives until the tensor is written to, also where an operator takes the tensor as a size."""
    if is_traced(traced):
        traced.item_memo = value


def count_of_writes(tensor: torch.Tensor) -> int:
    """To it, and to every view of its memory."""
    return tensor._version


def origin_of(traced: torch.Tensor) -> Any:
    """What the tracer knows of a tensor: its real values, or else the FX node that computes it, or None."""
    mode = _proxy_mode()
    slot = _proxy_slot(traced, mode.tracer, None) if mode else None
    if not slot:
        return None
    return slot.proxy.node if slot.constant is None else slot.constant


@contextmanager
def symbolic_tracing() -> Iterator[None]:
    with (
        # Without this, PyTorch takes every size to be at least 2, and `if batch == 1` leaves no guard.
        _with_settings(backed_size_oblivious=True),
        # The guards are tested against the profile afterwards. PyTorch's own solver would only reject or slow that.
        patch("torch.export._trace.produce_guards_and_solve_constraints", lambda *args, **kwargs: None),
        # Its list of allowed operators lacks most functions of a size. Translation rejects what it cannot take.
        patch("torch._export.verifier.Verifier._check_graph_module", lambda *args: None),
        _convolutions_of_any_size(),
        _keeping_lines_in("WrapWithAutocast"),
        _keeping_lines_in("WrapWithSetGradEnabled"),
    ):
        yield


def retraced_with_autograd(program: Any) -> Any:
    """To keep an operator such as `linear` whole, PyTorch takes away its derivative. Here each is taken apart."""
    with patch("torch.export.exported_program._override_composite_implicit_decomp", lambda *args: nullcontext()):
        return program.run_decompositions({})


def _keeping_lines_in(block: str) -> Any:
    """PyTorch retraces the body of a `with` block as plain code. Run node by node, it keeps its source lines."""
    kind = pkgutil.resolve_name(f"torch._higher_order_ops.wrap:{block}")
    call = kind.__call__

    def call_interpreted(*args: Any, **kwargs: Any) -> Any:
        return call(
            *(torch.fx.Interpreter(x).run if isinstance(x, torch.fx.GraphModule) else x for x in args), **kwargs
        )

    return patch.object(kind, "__call__", call_interpreted)


@contextmanager
def _convolutions_of_any_size() -> Iterator[None]:
    """Older releases choose a kernel for a traced convolution, and fail where a tensor's values decide its size."""
    select, layout = torch._C._select_conv_backend, torch._C._conv_determine_backend_memory_format

    def select_if_known(input: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        return None if depends_on_values(input.shape) else select(input, *args, **kwargs)

    def layout_if_known(input: torch.Tensor, weight: torch.Tensor, backend: Any) -> Any:
        return None if backend is None else layout(input, weight, backend)

    with (
        patch("torch._C._select_conv_backend", select_if_known),
        patch("torch._C._conv_determine_backend_memory_format", layout_if_known),
    ):
        yield


@contextmanager
def own_stack_traces(record: Callable[[torch.fx.Node], None]) -> Iterator[None]:
    """Each new FX node goes to `record`, in place of getting PyTorch's stack trace."""
    create_node = torch.fx.proxy.TracerBase.create_node

    def create_recorded(tracer: Any, *args: Any, **kwargs: Any) -> torch.fx.Node:
        tracer.record_stack_traces = False
        node = create_node(tracer, *args, **kwargs)
        record(node)
        return node

    with patch("torch.fx.proxy.TracerBase.create_node", create_recorded):
        yield


# The steps of torch.onnx.export

_EXPORTER = "torch.onnx._internal.exporter"
onnx_dtype = _function(f"{_EXPORTER}._core:torch_dtype_to_onnx_dtype")
onnx_value = _function(f"{_EXPORTER}._tensors:SymbolicTensor")
node_recorder = _function(f"{_EXPORTER}._building:OpRecorder")
remove_assertions = _function(f"{_EXPORTER}._fx_passes:remove_assertion_nodes")
_stock_registry = _function(f"{_EXPORTER}._registration:ONNXRegistry.from_torchlib")
_insert_type_promotions = _function(f"{_EXPORTER}._fx_passes:insert_type_promotion_nodes")
_translated_overloads = _function(f"{_EXPORTER}._decomp:get_onnx_implemented_overloads")
_decompositions_sparing = _function(f"{_EXPORTER}._decomp:create_onnx_friendly_decomposition_table")
_onnx_tensor = _function(f"{_EXPORTER}._core:TorchTensor")
_set_shape_and_type = _function(f"{_EXPORTER}._core:_set_shape_type")
_translate_program = _function(f"{_EXPORTER}._core:_exported_program_to_onnx_program")


def onnx_registry(opset: int) -> Any:
    """The source and the signature of every function would be parsed. One that is called has that done then."""
    domain_alone = property(lambda function: SimpleNamespace(domain=function.opset.domain))
    with (
        patch("onnxscript.TracedOnnxFunction.function_ir", domain_alone),
        patch(f"{_EXPORTER}._registration.OnnxDecompMeta.__post_init__", lambda overload: None),
    ):
        return _stock_registry(opset)


def insert_type_promotions(module: torch.fx.GraphModule) -> None:
    """PyTorch's pass would trace every node again. One that it has no rule for keeps the result that it has."""
    home = pkgutil.resolve_name("torch.onnx._internal.fx.passes.type_promotion")
    run_node = home._TypePromotionInterpreter.run_node

    def run_if_promoted(interpreter: Any, node: torch.fx.Node) -> Any:
        is_known = node.op == "call_function" and isinstance(node.meta.get("val"), torch.Tensor)
        if is_known and not home.get_type_promotion_rule(node, interpreter.type_promotion_table):
            return node.meta["val"]
        return run_node(interpreter, node)

    with patch.object(home._TypePromotionInterpreter, "run_node", run_if_promoted):
        _insert_type_promotions(module)


def onnx_decompositions(registry: Any) -> Any:
    """PyTorch's decompositions of every operator that the registry cannot translate."""
    return _decompositions_sparing(set(_translated_overloads(registry)))


def is_missing_translation(error: BaseException) -> bool:
    return type(error).__name__ == "DispatchError"


def translate_program(
    program: torch.export.ExportedProgram,
    registry: Any,
    on_node: Callable[[torch.fx.Node, Exception | None], None],
    annotate: Callable[[torch.fx.Node, Any], None],
) -> Any:
    """An ONNX model. `on_node` is told how each FX node went, and `annotate` gets it with each of its ONNX nodes.

    A node that fails leaves a placeholder, so that the nodes after it can be tried too.
    """
    handler = f"{_EXPORTER}._core._handle_call_function_node_with_lowering"
    stock = pkgutil.resolve_name(handler)

    def translate_node(model: Any, node: torch.fx.Node, values: dict[str, Any], **options: Any) -> None:
        try:
            stock(model, node, values, **options)
        except Exception as error:
            on_node(node, error)
            values[node.name] = _placeholder(node.meta.get("val"), options["opset"])
        else:
            on_node(node, None)

    def first_registered(node: torch.fx.Node, overloads: Any) -> tuple[Any, str]:
        """Ours come first, as in later releases. PyTorch 2.8 would pass over them for their annotations."""
        return overloads[0].onnx_function, ""

    with (
        patch(handler, translate_node),
        patch(f"{_EXPORTER}._core._set_node_metadata", annotate),
        patch(f"{_EXPORTER}._dispatching.get_matching_overload", first_registered, create=True),
    ):
        model = _translate_program(program, registry=registry).model
    for weight in model.graph.initializers.values():
        # PyTorch 2.8 declares a complex weight as real pairs, and then stores it as it is.
        if weight.const_value.dtype.name.startswith("COMPLEX"):
            weight.const_value = _onnx_tensor(torch.view_as_real(weight.const_value.raw.resolve_conj()), weight.name)
    return model


def _placeholder(example: Any, opset: Any) -> Any:
    if isinstance(example, (list, tuple)):
        return [_placeholder(item, opset) for item in example]
    value = onnx_value(opset, name="untranslated")
    _set_shape_and_type(value, example, complex_to_float=True)
    return value
