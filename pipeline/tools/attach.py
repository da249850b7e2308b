"""`pth2trt.attach`: puts engines back into the user's own program."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar

from ..capture.calls.answering import EngineMethod, FlatEngine
from ..capture.calls.placing import assumed_source, module_for, other_weight
from ..checks.state import CarriedState
from ..config import Precision
from ..engine.runtime import Engine, open_session
from ..engine.state import State, first_values
from ..errors import InputError
from ..store.manifest import Manifest, open_folder

Owner = TypeVar("Owner")


def attach(
    owner: Owner,
    *folders: str | os.PathLike[str],
    precision: Precision | None = None,
    runtime: Literal["tensorrt", "onnxruntime"] = "tensorrt",
) -> Owner:
    """Put each output folder's engine in place of the module that it was made from, and return the owner.

    The owner is what the config's factory makes. Its own code, such as `generate` or a pipeline, then runs on the
    engines. `precision` and `runtime` are those of `load`. If any folder does not fit, nothing is changed.
    """
    if not folders:
        raise InputError("attach needs the object, and then at least one output folder")
    methods: dict[tuple[int, str], tuple[Any, Callable[..., Any]]] = {}
    for folder in map(Path, folders):
        manifest = open_folder(folder)
        try:
            source = manifest.source_module or assumed_source(owner, manifest.declared, manifest.structure)
            module = module_for(owner, source)
            if source.obstacle:
                raise InputError(f"{source.obstacle}; use `pth2trt.load`")
            if (id(module), source.method) in methods:
                raise InputError("another of the folders was made from the same module")
        except InputError as error:
            raise error.prefixed(f"{folder} cannot be attached: ") from None
        if name := other_weight(module, source):
            warnings.warn(f"{folder} holds other weights than the module, first `{name}`", stacklevel=2)
        engine = _flat_engine(folder, manifest, precision, runtime)
        own = getattr(module, source.method)
        answer = _in_place_of(own, EngineMethod(module, own, source, engine))
        answer.reset = engine.reset  # type: ignore[attr-defined]
        methods[id(module), source.method] = module, answer
    # The module itself stays, since its owner reads its settings, and its layers' too.
    for (_, name), (module, answer) in methods.items():
        vars(module)[name] = answer
    return owner


def _in_place_of(own: Callable[..., Any], method: EngineMethod) -> Callable[..., Any]:
    @functools.wraps(own)  # `generate` goes by the signature
    def answer(*args: Any, **kwargs: Any) -> Any:
        return method.answer(args, kwargs)

    return answer


def _flat_engine(folder: Path, manifest: Manifest, precision: Precision | None, runtime: str) -> FlatEngine:
    """State that the config declares stays the caller's, who may reorder it, as a beam search does."""
    session = open_session(folder, manifest, precision, True, runtime)
    is_declared = any(pair.input == spec.name for pair in manifest.state for spec in manifest.inputs)
    handed_back = {pair.input: pair.output for pair in manifest.state if is_declared}
    outputs = [spec.name for spec in manifest.outputs if is_declared or spec.name not in manifest.unseen_outputs]
    record = manifest.stages["export"]
    details: dict[str, Any] = {"structure": {"dict": {name: {"tensor": name} for name in outputs}}}
    if is_declared:
        details["state"] = []
    flat = manifest.with_stage("export", replace(record, details=record.details | details))
    engine = Engine(flat, session, State(flat.profile, first_values(folder, flat)))
    return FlatEngine(engine, engine.reset, flat.profile, CarriedState(handed_back, {}))
