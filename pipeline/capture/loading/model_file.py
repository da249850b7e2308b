"""Opens a self-contained model: TorchScript, `.pt2`, ONNX or a pickled module."""

from __future__ import annotations

import logging
import pickle
import warnings
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from ...config import Config
from ...config.user_code import make_importable, running
from .. import torch_compat
from .checkpoint import is_pickled_module, nested_values, read_contents, state_dicts_in
from .formats import AGAIN, Kind, ModelFile
from .weights import several_fit

Model = torch.nn.Module | torch.export.ExportedProgram | Path
_TRUST = "if you trust where it came from, add `trust: true` under `model`"


def open_model(file: ModelFile, config: Config) -> Model:
    kind = file.kind()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if kind == "onnx":
            return _checked_onnx(file)
        if kind == "pt2":
            return _exported_program(file, config.model.trust)
        return _torchscript(file) if kind == "torchscript" else _pickled_module(file, kind, config)


def _torchscript(file: ModelFile) -> torch.nn.Module:
    try:
        try:
            module: torch.nn.Module = torch_compat.load_torchscript(file.path)
        except RuntimeError as error:
            if "torchvision::" not in str(error):
                raise
            import torchvision  # noqa: F401  (registers its operators)

            module = torch_compat.load_torchscript(file.path)
    except (RuntimeError, ImportError, AttributeError) as error:
        reason = " ".join(str(error).split())[:300]
        advice = "if it uses custom operators, write a `factory` that imports them and returns torch.jit.load(...)"
        raise file.fault(f"cannot be loaded as TorchScript: {reason}", advice) from error
    return module


def _exported_program(file: ModelFile, trusted: bool) -> torch.export.ExportedProgram:
    load, refusals = torch.load, []

    def load_tensors_only(*args: Any, **kwargs: Any) -> Any:
        # torch.export.load tries again with the full unpickler when the safe one refuses.
        try:
            return load(*args, **{**kwargs, "weights_only": True})
        except Exception as error:
            refusals.append(error)
            raise

    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with patch.object(torch, "load", load if trusted else load_tensors_only), file.path.open("rb") as stream:
            return torch.export.load(stream)
    except Exception as error:
        if refusals:
            raise file.fault("holds pickled objects that would run code as they load", _TRUST) from error
        advice = "export it again with this version of PyTorch, or give the model's `factory`"
        raise file.fault(f"cannot be loaded by PyTorch {torch.__version__}: {str(error)[:300]}", advice) from error
    finally:
        logging.disable(disabled)


def _checked_onnx(file: ModelFile) -> Path:
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]

    try:
        model = onnx.load(file.path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise file.fault("is truncated or corrupt: it does not parse as ONNX", AGAIN) from None
    if not model.graph.output or not model.opset_import:
        raise file.fault("is truncated, or is no ONNX model: it has no outputs or no opset", AGAIN)
    stored = [onnx.external_data_helper.ExternalDataInfo(t) for t in model.graph.initializer if t.external_data]
    for location in {info.location for info in stored}:
        needed = max((info.offset or 0) + (info.length or 0) for info in stored if info.location == location)
        try:
            with (file.path.parent / location).open("rb") as stream:
                size = stream.seek(0, 2)
        except OSError:
            raise file.fault(f"keeps its weights in {location}, which is missing", "put it beside the model") from None
        if size < needed:
            raise file.fault(f"keeps its weights in {location}, which is truncated", AGAIN)
    return file.path


def _pickled_module(file: ModelFile, kind: Kind, config: Config) -> torch.nn.Module:
    inert = read_contents(file, kind)
    classes = [value.origin for _, value in nested_values(inert) if is_pickled_module(value)]
    if kind == "safetensors" or (not classes and state_dicts_in(inert)):
        advice = "name the model's class in `model.factory`, and this file in `model.weights`"
        raise file.fault("holds weights alone, not a model", advice)
    if not config.model.trust:
        what = f"a pickled module ({classes[0]})" if classes else "a pickle"
        advice = f"{_TRUST}; or use it as a factory's `weights`"
        raise file.fault(f"is {what}, which runs code as it loads", advice)
    if classes and classes[0].startswith("__main__."):
        advice = "name that class in `model.factory`, and this file in `model.weights`"
        raise file.fault(f"needs the class {classes[0]} of the script that saved it", advice)
    make_importable(config.folder)
    with running(f"unpickling {file.path.name}", config.folder, file.where), file.path.open("rb") as stream:
        contents = pickle.load(stream) if kind == "pickle" else torch.load(stream, "cpu", weights_only=False)
    modules = {path or ".": value for path, value in nested_values(contents) if isinstance(value, torch.nn.Module)}
    if not modules:
        raise file.fault(f"holds a {type(contents).__name__}, and no torch.nn.Module")
    key = None if config.model.weights else config.model.weights_key
    if key in modules or (key is None and len(modules) == 1):
        return modules[key or next(iter(modules))]
    raise several_fit(file, list(modules), "models" if len(modules) > 1 else "model")
