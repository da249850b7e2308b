"""A `pickle_module` for torch.load that rebuilds tensors and plain containers, and imports and calls nothing else.

PyTorch's `weights_only` reader stops at the first unknown class and at protocol 4. Training checkpoints are full of
both, so here an unknown name becomes an `Inert` record of what it was given.
"""

from __future__ import annotations

import io
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, ClassVar

import torch

from .. import torch_compat


class Inert:
    """Stands for an instance of a class, or the result of a function, that the file names."""

    origin: ClassVar[str] = "an object"
    dump_patches = False  # torch.load asks this of a module's class in the legacy format
    arguments: tuple[Any, ...]
    state: Any
    entries: dict[Any, Any]

    def __new__(cls, *arguments: Any, **_: Any) -> Inert:
        made = super().__new__(cls)
        made.arguments, made.state, made.entries = arguments, None, {}
        return made

    def __call__(self, *arguments: Any, **_: Any) -> Inert:
        return type(self)(*arguments)

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.entries[key] = value

    def append(self, value: Any) -> None:
        self.entries[len(self.entries)] = value

    add = append


def _rebuilder(name: str) -> Callable[..., Any]:
    # A fresh function, since a pickle can set attributes on whatever it is handed.
    return lambda *arguments: torch_compat.rebuild_tensor(name, *arguments)


_TORCH_UTILS = ("tensor", "tensor_v2", "tensor_v3", "qtensor", "device_tensor_from_cpu_tensor")
_CLASSES = {
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch.nn.parameter.Parameter": torch.nn.Parameter,
    **{f"builtins.{kind.__name__}": kind for kind in (set, frozenset, complex, dict, list, tuple)},
}


def _known(module: str, name: str) -> Any:
    path = f"{'builtins' if module == '__builtin__' else module}.{name}"
    if module == "torch._utils" and name.removeprefix("_rebuild_") in _TORCH_UTILS:
        return _rebuilder(name)
    if module == "torch._utils" and name in ("_rebuild_parameter", "_rebuild_parameter_with_state"):
        return lambda data, *_: data
    if path == "torch._tensor._rebuild_from_type_v2":
        return lambda rebuild, kind, arguments, state: rebuild(*arguments)
    if path == "torch.storage._load_from_bytes":
        return lambda raw: load_checkpoint(io.BytesIO(raw))
    if path == "_codecs.encode":
        return lambda text, encoding="": text.encode("latin-1")
    if module in ("torch", "torch.cuda") and name.endswith("Storage") and name in vars(torch):
        return torch.serialization.StorageType(name) if "typed" not in name.lower() else torch.UntypedStorage
    if path == "torch.storage.UntypedStorage":
        return torch.UntypedStorage
    if module == "torch" and isinstance(value := vars(torch).get(name), (torch.dtype, torch.qscheme)):
        return value
    return _CLASSES.get(path)


class Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        known = _known(module, name)
        return type("Inert", (Inert,), {"origin": f"{module}.{name}"}) if known is None else known


def load(file: IO[bytes], **options: Any) -> Any:
    return Unpickler(file, **options).load()


def load_checkpoint(file: Any, mmap: bool = False) -> Any:
    """Latin-1 reads any text that Python 2 wrote."""
    this = sys.modules[__name__]
    return torch.load(file, "cpu", pickle_module=this, weights_only=False, mmap=mmap, encoding="latin-1")
