"""The well-known functions that open a file in native code, where no audit event tells of it."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from types import ClassMethodDescriptorType, ModuleType
from typing import Any

Listener = Callable[[Any], None]

READERS = {
    "torch": (
        "import_ir_module",  # torch.jit.load
        "PyTorchFileReader.__init__",  # torch.export.load, torch.package
        "from_file",
        "UntypedStorage.from_file",
    ),
    "torchvision": ("io.read_file", "io.read_video"),
    "torchaudio": ("load",),
    "safetensors": ("safe_open",),
    "onnxruntime": ("InferenceSession.__init__",),
    "cv2": ("imread", "imreadmulti", "FileStorage.__init__", "FileStorage.open", "VideoCapture.__init__"),
    "tokenizers": ("Tokenizer.from_file", "models.BPE.from_file", "models.WordPiece.from_file"),
    "sentencepiece": ("SentencePieceProcessor.LoadFromFile",),
    "soundfile": ("SoundFile.__init__",),
}
"""By library, as paths from its top module."""


def watch_readers(library: str, listener: Listener) -> None:
    """From now on, each path that is passed to a reader of this imported library goes to the listener."""
    for reader in READERS[library]:
        *owners, name = reader.split(".")
        with suppress(AttributeError, TypeError):  # this release of the library lacks it, or has sealed its class
            owner = functools.reduce(getattr, owners, sys.modules[library])
            (_wrap_in_class if isinstance(owner, type) else _wrap_in_modules)(owner, name, listener)


def _wrap_in_class(owner: Any, name: str, listener: Listener) -> None:
    takes_no_self = isinstance(
        inspect.getattr_static(owner, name), (staticmethod, classmethod, ClassMethodDescriptorType)
    )
    wrapper = _telling(getattr(owner, name), listener)
    setattr(owner, name, staticmethod(wrapper) if takes_no_self else wrapper)


def _wrap_in_modules(owner: Any, name: str, listener: Listener) -> None:
    """Wherever it has been imported to."""
    real = getattr(owner, name)
    wrapper: Any = _telling(real, listener)
    if isinstance(real, type):  # It stays a class, since it is used in annotations such as `safe_open | None`.
        call = wrapper
        wrapper = type(name, (), {"__new__": lambda cls, *arguments, **keywords: call(*arguments, **keywords)})
    for module in list(sys.modules.values()):
        if isinstance(module, ModuleType) and vars(module).get(name) is real:
            vars(module)[name] = wrapper


def _telling(reader: Callable[..., Any], listener: Listener) -> Callable[..., Any]:
    @functools.wraps(reader, updated=())
    def tell_and_read(*arguments: Any, **keywords: Any) -> Any:
        for argument in (*arguments, *keywords.values()):
            if isinstance(argument, (str, os.PathLike)) and os.path.isfile(argument):
                listener(argument)
        return reader(*arguments, **keywords)

    return tell_and_read
