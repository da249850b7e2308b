"""The `model` section."""

from __future__ import annotations

from typing import Any

from pydantic import Field, field_validator, model_validator

from .base import CodeName, PathText, Section, is_code_name


class ModelSettings(Section):
    """Where the model comes from, and how it is called."""

    factory: CodeName | None = None
    """The class or function that makes the model: `FILE.py:NAME` or `package.module:NAME`. NAME may be dotted."""
    args: tuple[Any, ...] = ()
    """Positional arguments of the factory."""
    kwargs: dict[str, Any] = Field(default_factory=dict)
    """Keyword arguments of the factory."""
    weights: PathText | None = None
    """A checkpoint, a safetensors file, or the index or folder of shards. Optional if the factory loads its own."""
    weights_key: str | None = Field(None, coerce_numbers_to_str=True)
    """Which weights to take where several sets in the checkpoint fit, such as `ema`. Join nested keys with dots."""
    ignore_keys: tuple[str, ...] = ()
    """Patterns, such as `aux_head.*`, of checkpoint keys that the model does not have and does not need."""
    file: PathText | None = None
    """A self-contained model in place of a factory: TorchScript, `.pt2`, ONNX or a pickled module."""
    trust: bool = False
    """Lets a pickled `file` run its code while it loads."""
    module: str | None = Field(None, pattern=r"^[^.\s]+(\.[^.\s]+)*$", coerce_numbers_to_str=True)
    """The part to convert, such as `vae.decoder`. The factory may then return any object that holds modules."""
    method: str = Field("forward", pattern=r"^[^\W\d]\w*(\.\w+)*$")
    """The method to convert."""
    call: dict[str, Any] = Field(default_factory=dict)
    """Constant keyword arguments of that method. A dotted name is an element of an argument."""
    types: dict[str, CodeName] = Field(default_factory=dict)
    """The class of each argument that dotted inputs make up, where it is no list or dict: a dataclass, a cache."""
    stubs: tuple[str, ...] = ()
    """Modules that import as empty, such as a CUDA extension that is not built."""
    replace: dict[CodeName, CodeName] = Field(default_factory=dict)
    """A function, class or method of the model's, as `package.module:NAME`, and the one to use in its place."""

    @field_validator("stubs")
    @classmethod
    def _names_modules(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(name.strip() for name in names))
        for name in names:
            if name.endswith((".py", ".so", ".pyd")) or not all(part.isidentifier() for part in name.split(".")):
                raise ValueError(f"has `{name}`: name a module as `import` does, in full, such as ops.fancy_cuda")
        return names

    @model_validator(mode="before")
    @classmethod
    def _from_one_word(cls, value: Any) -> Any:
        if isinstance(value, str):
            return {"factory" if is_code_name(value) else "file": value}
        return value

    @model_validator(mode="after")
    def _has_one_source(self) -> ModelSettings:
        if self.factory and self.file:
            raise ValueError("has both `factory` and `file`: a checkpoint for the factory's model goes in `weights`")
        if self.file and (self.args or self.kwargs):
            raise ValueError("has `args` or `kwargs` but no factory: constant arguments of forward go in `call`")
        return self
