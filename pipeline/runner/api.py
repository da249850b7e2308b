"""The stages, for programs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, cast

from ..config import PRECISIONS, Config, Precision
from ..config.top_level import precision_named
from ..errors import Diagnostic, InputError
from ..report.result import Command, Result
from .commands import execute
from .job import Options

if TYPE_CHECKING:
    from typing_extensions import Unpack

Target: TypeAlias = "str | os.PathLike[str] | Mapping[str, Any]"


class Keywords(TypedDict, total=False):
    out: str | os.PathLike[str]
    """The output folder. The default is `build/<name>/` beside the config."""
    precision: Precision | Iterable[Precision]
    """In place of the config's."""
    force: bool
    """Make everything again."""
    quick: bool
    """Few probes and no search, for trying a config. A full run makes such a result again."""
    require_gpu: bool
    """Raise MachineError if the engine cannot be run here."""
    progress: Callable[[str], None]
    """Takes a line as each step starts."""


def export(config: Target, model: object = None, **options: Unpack[Keywords]) -> Result:
    """Checkpoint to ONNX. `config` is a YAML file, or a mapping of its keys; `model` is a live `nn.Module`."""
    return _call("export", config, model, options)


def fix(config: Target, model: object = None, **options: Unpack[Keywords]) -> Result:
    """Export, rewrite the graph for TensorRT, and write it in each precision."""
    return _call("fix", config, model, options)


def build(config: Target, model: object = None, **options: Unpack[Keywords]) -> Result:
    """Export, fix, build an engine for each precision, and check it on a GPU. `config` may be an output folder."""
    return _call("build", config, model, options)


def verify(config: Target, **options: Unpack[Keywords]) -> Result:
    """Run every check on the files that are there. `config` may be an output folder."""
    return _call("verify", config, None, options)


def run(config: Target, model: object = None, **options: Unpack[Keywords]) -> Result:
    """All four stages. Like each of them, raises a `Pth2trtError` where the command would not exit with 0."""
    return _call("run", config, model, options)


def named_precisions(words: str | Iterable[str]) -> tuple[Precision, ...]:
    chosen = []
    for word in (part for item in ([words] if isinstance(words, str) else words) for part in item.split(",")):
        try:
            chosen.append(precision_named(word))
        except ValueError as error:
            raise InputError(f"the precision `{word}` {error}") from None
        if chosen[-1] not in PRECISIONS:
            raise InputError(Diagnostic(f"`{word}` is not a precision", help=f"choose from {', '.join(PRECISIONS)}"))
    return cast("tuple[Precision, ...]", tuple(dict.fromkeys(chosen)))


def _call(command: Command, config: Target, module: object, keywords: Keywords) -> Result:
    if unknown := keywords.keys() - Keywords.__annotations__.keys():
        raise TypeError(f"{command}() got an unexpected keyword argument {min(unknown)!r}")
    if not isinstance(config, (str, os.PathLike, Mapping)):
        raise TypeError(f"{command}() takes the config first, as a path or a mapping, not {type(config).__name__}")
    listener = keywords.get("progress", lambda line: None)
    options = Options(
        out=os.fspath(keywords["out"]) if keywords.get("out") else None,
        precisions=named_precisions(keywords.get("precision") or ()),
        force=keywords.get("force", False),
        require_gpu=keywords.get("require_gpu", False),
        quick=keywords.get("quick", False),
        module=module,
        progress=lambda _, stage, activity: listener(f"{stage}: {activity}" if activity else stage) if stage else None,
    )
    result = execute(command, Config.from_dict(config) if isinstance(config, Mapping) else Path(config), options)
    if result.error:
        raise result.error
    return result
