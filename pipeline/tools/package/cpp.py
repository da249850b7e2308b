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
from .deliverable import Deliverable, PackageFiles, quoted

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


def cpp_project(engine: Deliverable) -> PackageFiles:
    inputs, outputs = _fields(engine.inputs), _fields(engine.outputs)
    references = {f"references/{index}.bin": data for index, data in enumerate(_encoded_references(engine))}
    values = {
        "model": identifiers([engine.manifest.name])[0],
        "runtime": _comment(engine.runtime.summary),
        "title": TITLES[engine.runtime.backend],
        "libraries": "tensorrt_rtx" if engine.runtime.backend == RTX else "nvinfer nvinfer_plugin",
        "classic": int(engine.runtime.backend != RTX),
        "needs": quoted(engine.runtime.summary),
        "host_code": str(engine.settings.version_compatible).lower(),
        "dla_core": -1 if engine.settings.dla_core is None else engine.settings.dla_core,
        "input_fields": _lines(2, (_declaration(field, spec) for field, spec in inputs.items())),
        "output_fields": _lines(2, (_declaration(field, spec) for field, spec in outputs.items())),
        "check_shapes": _lines(2, shape_checks(engine.manifest.profile, inputs)),
        "set_inputs": _lines(4, (f"engine_.set({quoted(s.name)}, inputs.{field});" for field, s in inputs.items())),
        "get_outputs": _lines(4, (f"engine_.get({quoted(s.name)}, outputs.{field});" for field, s in outputs.items())),
        "reference_count": len(references),
        "read_inputs": _lines(2, (f"replay::read(file, inputs.{field});" for field in inputs)),
        "compare_outputs": _lines(2, _comparisons(engine, outputs)),
    }
    files: dict[str, bytes | Path] = {
        path.stem: Template(path.read_text()).substitute(values).encode() for path in sorted(_FILES.glob("*.in"))
    }
    files |= {path.name: path for path in sorted(_FILES.glob("*.hpp"))}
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


def _fields(specs: tuple[TensorSpec, ...]) -> dict[str, TensorSpec]:
    return dict(zip(identifiers(spec.name for spec in specs), specs, strict=True))


def _lines(indent: int, lines: Iterable[str]) -> str:
    return "\n".join(" " * indent + line for line in lines)


def _comment(text: str) -> str:
    """Nothing that could end the line, or join the next one to it."""
    return re.sub(r"[^A-Za-z0-9_ .,+*/()\[\]-]", "_", text)


def _declaration(field: str, spec: TensorSpec) -> str:
    element = _TYPES.get(spec.dtype, f"std::{spec.dtype}_t")
    return f"pth2trt::Tensor<{element}> {field};  // [{_comment(', '.join(map(str, spec.shape)))}]"


def _comparisons(engine: Deliverable, outputs: dict[str, TensorSpec]) -> Iterator[str]:
    """Each output is held to the limit of the engine's own checks."""
    from ...checks.judge import OutputJudge
    from ...checks.tolerances import levels
    from ...engine.judging import limits_of

    verify = VerifySettings.model_validate(engine.manifest.settings.get("verify", {}))
    standard = limits_of(engine.precision, engine.settings)
    graph = engine.folder / engine.manifest.built_from(engine.precision)
    unordered = OutputJudge.for_graph(graph, standard, verify).criteria.selected
    for field, spec in outputs.items():
        limits = levels(standard, verify, spec.name)
        limit = limits["error"].fail if "float" in spec.dtype else 1 - limits["agreement"].fail
        bound = "replay::kAnyOrder" if spec.name in unordered else f"{limit:.4g}"
        yield f"agrees &= replay::compare({quoted(spec.name)}, outputs.{field}, file, {bound});"


def _encoded_references(engine: Deliverable) -> Iterator[bytes]:
    total = 0
    for reference in typical(load_references(engine.folder / engine.manifest.references_file)):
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
