"""A CMake project: a typed header for one engine, and a program that replays PyTorch's reference tensors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Template

import numpy as np

from ...checks.references import Reference, load_references, typical
from ...config.profile import TensorSpec
from ...config.verify_section import VerifySettings
from ...engine.trt import RTX, TITLES
from ...errors import Diagnostic
from .cpp_shapes import shape_checks
from .cpp_state import supplier_header
from .deliverable import Deliverable, PackageFiles, quoted

_Fields = dict[str, TensorSpec]
"""By the name of each one's member in C++."""

_FILES = Path(__file__).with_name("cpp_files")
_REFERENCE_BYTES = 64 << 20
_TYPES = {"float32": "float", "float16": "pth2trt::Half", "bfloat16": "pth2trt::BFloat16", "bool": "pth2trt::Bool"}
_RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires return short signed sizeof static static_assert static_cast struct switch template this
    thread_local throw true try typedef typeid typename typeof union unsigned using virtual void volatile wchar_t while
    xor xor_eq errno far interface linux near small stderr stdin stdout unix pth2trt std""".split()  # noqa: SIM905
)
"""Keywords, the macros that are written in lower case, and the namespaces that the header uses."""
_SUPPLIER = {
    "supplier_include": '#include "supplier.hpp"\n',
    "supplier_methods": """\
  // Forgets the state: the next call is a first one, and may have other sizes.
  void reset() { supplier_.reset(); }

  // Makes the noise the same in each run of the program.
  void seed(std::uint32_t value) { supplier_.seed(value); }

""",
    "supplier_member": "  pth2trt::Supplier supplier_ = make_supplier();\n",
}
"""What the class has for state and noise."""


def cpp_project(engine: Deliverable) -> PackageFiles:
    inputs, outputs = _fields(engine.inputs), _fields(engine.outputs)
    required = {field: spec for field, spec in inputs.items() if spec.name not in engine.supplied}
    optional = {field: spec for field, spec in inputs.items() if field not in required}
    returned = {field: spec for field, spec in outputs.items() if spec.name not in engine.manifest.unseen_outputs}
    name = identifiers([engine.manifest.name])[0]
    references = {f"references/{index}.bin": data for index, data in enumerate(_encoded_references(engine))}
    values = {
        "model": name,
        "runtime": _comment(engine.runtime.summary),
        "title": TITLES[engine.runtime.backend],
        "libraries": "tensorrt_rtx" if engine.runtime.backend == RTX else "nvinfer nvinfer_plugin",
        "classic": int(engine.runtime.backend != RTX),
        "needs": quoted(engine.runtime.summary),
        "host_code": str(engine.settings.version_compatible).lower(),
        "dla_core": -1 if engine.settings.dla_core is None else engine.settings.dla_core,
        "input_fields": _lines(2, _input_fields(required, optional)),
        "output_fields": _lines(2, (_declaration(field, spec) for field, spec in returned.items())),
        "check_shapes": _lines(2, shape_checks(engine.manifest.profile, required)),
        "set_inputs": _lines(4, _set_inputs(required, optional)),
        "get_outputs": _lines(4, _get_outputs(returned, keeps_state=bool(engine.manifest.state))),
        "reference_count": len(references),
        "read_inputs": _lines(2, _read_inputs(inputs, optional)),
        "compare_outputs": _lines(2, _comparisons(engine, outputs, returned)),
        **(_SUPPLIER if optional else dict.fromkeys(_SUPPLIER, "")),
    }
    files: dict[str, bytes | Path] = {
        path.stem: Template(path.read_text()).substitute(values).encode() for path in sorted(_FILES.glob("*.in"))
    }
    files |= {path.name: path for path in sorted(_FILES.glob("*.hpp")) if optional or path.name != "state.hpp"}
    if optional:
        files["supplier.hpp"] = supplier_header(engine, name).encode()
    warnings = [Diagnostic("link or load the libraries of `build.plugins` too")] if engine.settings.plugins else []
    return PackageFiles({**files, "model.engine": engine.plan, **references}, tuple(warnings))


def identifiers(names: Iterable[str]) -> list[str]:
    """A distinct C++ name for each. Lower case keeps them clear of macros."""
    chosen: list[str] = []
    for name in names:
        word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
        word = word if word[:1].isalpha() else f"tensor_{word}".rstrip("_")
        options = (word, f"{word}_", *(f"{word}_{number}" for number in range(2, len(chosen) + 3)))
        chosen.append(next(option for option in options if option not in _RESERVED and option not in chosen))
    return chosen


def _fields(specs: tuple[TensorSpec, ...]) -> _Fields:
    return dict(zip(identifiers(spec.name for spec in specs), specs, strict=True))


def _lines(indent: int, lines: Iterable[str]) -> str:
    return "\n".join(" " * indent + line for line in lines)


def _comment(text: str) -> str:
    """Nothing that could end the line, or join the next one to it."""
    return re.sub(r"[^A-Za-z0-9_ .,+*/()\[\]-]", "_", text)


def _tensor_type(spec: TensorSpec) -> str:
    return f"pth2trt::Tensor<{_TYPES.get(spec.dtype, f'std::{spec.dtype}_t')}>"


def _declaration(field: str, spec: TensorSpec, is_optional: bool = False) -> str:
    member = f"std::optional<{_tensor_type(spec)}> {field}{{}}" if is_optional else f"{_tensor_type(spec)} {field}"
    return f"{member};  // [{_comment(', '.join(map(str, spec.shape)))}]"


def _input_fields(required: _Fields, optional: _Fields) -> Iterator[str]:
    yield from (_declaration(field, spec) for field, spec in required.items())
    if optional:
        yield "// State and noise. The model supplies each, unless you do."
    yield from (_declaration(field, spec, is_optional=True) for field, spec in optional.items())


def _set_inputs(required: _Fields, optional: _Fields) -> Iterator[str]:
    if optional:
        yield "pth2trt::Shapes given;"
        yield from (f"given[{quoted(s.name)}] = inputs.{f}.shape;" for f, s in required.items())
        yield from (f"if (inputs.{f}) given[{quoted(s.name)}] = inputs.{f}->shape;" for f, s in optional.items())
        yield "supplier_.plan(given);"
    yield from (f"engine_.set({quoted(s.name)}, inputs.{f});" for f, s in required.items())
    if optional:
        yield "supplier_.supply(engine_);"
        yield from (f"if (inputs.{f}) engine_.set({quoted(s.name)}, *inputs.{f});" for f, s in optional.items())


def _get_outputs(returned: _Fields, keeps_state: bool) -> Iterator[str]:
    yield from (f"engine_.get({quoted(spec.name)}, outputs.{field});" for field, spec in returned.items())
    if keeps_state:
        yield "supplier_.keep(engine_);"


def _read_inputs(inputs: _Fields, optional: _Fields) -> Iterator[str]:
    return (f"replay::read(file, inputs.{field}{'.emplace()' if field in optional else ''});" for field in inputs)


def _comparisons(engine: Deliverable, outputs: _Fields, returned: _Fields) -> Iterator[str]:
    """Each output is held to the limit of the engine's own checks."""
    from ...checks.judge import OutputJudge
    from ...checks.tolerances import levels
    from ...engine.judging import limits_of

    verify = VerifySettings.model_validate(engine.manifest.settings.get("verify", {}))
    standard = limits_of(engine.precision, engine.settings)
    graph = engine.file(engine.manifest.built_from(engine.precision))
    unordered = OutputJudge.for_graph(graph, standard, verify).criteria.selected
    for field, spec in outputs.items():
        limits = levels(standard, verify, spec.name)
        limit = limits["error"].fail if "float" in spec.dtype else 1 - limits["agreement"].fail
        bound = "replay::kAnyOrder" if spec.name in unordered else f"{limit:.4g}"
        tensor = f"outputs.{field}" if field in returned else f"next_{field}"
        if field not in returned:
            yield from (f"{_tensor_type(spec)} {tensor};", f"network.engine().get({quoted(spec.name)}, {tensor});")
        yield f"agrees &= replay::compare({quoted(spec.name)}, {tensor}, file, {bound});"


def _encoded_references(engine: Deliverable) -> Iterator[bytes]:
    total = 0
    for reference in typical(load_references(engine.file(engine.manifest.references_file))):
        data = _encode(engine, reference)
        if not total or total + len(data) <= _REFERENCE_BYTES:
            total += len(data)
            yield data


def _encode(engine: Deliverable, reference: Reference) -> bytes:
    """The inputs, then the outputs. Each is its rank and shape as int64, then its values."""
    parts = []
    for specs, arrays in ((engine.inputs, reference.inputs()), (engine.outputs, reference.outputs())):
        for spec in specs:
            array = arrays[spec.name]
            parts += [np.array([array.ndim, *array.shape], "<i8").tobytes(), array.astype(spec.dtype).tobytes()]
    return b"".join(parts)
