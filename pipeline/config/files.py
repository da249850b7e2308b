"""The files that a config stands for. Cheap: it lists them, and reads none but the index of a sharded checkpoint."""

from __future__ import annotations

import json
import re
from pathlib import Path

from ..errors import Diagnostic, InputError, SourceLine
from .base import nearest
from .data_section import ANY_INPUT
from .globbing import matches
from .reading import Config

ARRAY_SUFFIXES = (".npz", ".npy")
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".gif")
_WEIGHT_PATTERNS = ("*.safetensors.index.json", "*.safetensors", "*.bin.index.json", "pytorch_model*.bin")


def data_files(config: Config) -> list[Path]:
    """Every file behind `data`, in a fixed order. For a factory that is its own file: what it reads is not known."""
    if config.data is None:
        return []
    if config.data.factory:
        source = config.data.factory.rpartition(":")[0]
        return [existing(config, source, config.where("data", "factory"))] if source.endswith(".py") else []
    return array_files(config) or [path for paths in image_files(config).values() for path in paths]


def model_files(config: Config) -> list[Path]:
    """The checkpoint, every shard of it, or the model file. The model's code is not among them."""
    file = [existing(config, config.model.file, config.where("model", "file"))] if config.model.file else []
    return file + weight_files(config)


def existing(config: Config, text: str, where: SourceLine | None) -> Path:
    path = config.path(text)
    try:
        if path.exists():
            return path
        meant = nearest(path.name, [other.name for other in path.parent.iterdir()]) if path.parent.is_dir() else None
    except OSError as error:
        raise InputError(Diagnostic(f"cannot read {text[:200]}: {error.strerror}", where)) from None
    if "://" in text:
        advice = "download it, and give its path"
    elif path.is_symlink():
        advice = "it is a link to a file that is gone"
    else:
        advice = f"did you mean {meant}?" if meant else "paths are relative to the config"
    raise InputError(Diagnostic(f"there is no file or folder {text}", where, help=advice))


def weight_files(config: Config) -> list[Path]:
    """One file, or the shards of one checkpoint."""
    if not config.model.weights:
        return []
    where = config.where("model", "weights")
    path = existing(config, config.model.weights, where)
    if path.is_dir():
        found = next(filter(None, (sorted(matches(path, pattern)) for pattern in _WEIGHT_PATTERNS)), [])
        stems = {re.sub(r"-\d+-of-\d+", "", file.name) for file in found}
        if len(stems) != 1:
            what = f"several checkpoints: {', '.join(sorted(stems))}" if stems else "no safetensors or sharded weights"
            raise InputError(Diagnostic(f"the folder {config.model.weights} holds {what}", where, help="name the file"))
        path = found[0]
    if path.suffix == ".json":
        shards = [path.parent / name for name in _shards_in_index(path, where)]
    elif part := re.fullmatch(r"(.*-)(\d+)(-of-(\d{1,5})\.\w+)", path.name):
        shards = [path.with_name(f"{part[1]}{n + 1:0{len(part[2])}}{part[3]}") for n in range(int(part[4]))]
    else:
        return [path]
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise InputError(Diagnostic(f"{len(missing)} of {len(shards)} shards are missing, first {missing[0]}", where))
    return shards


def _shards_in_index(path: Path, where: SourceLine | None) -> list[str]:
    try:
        return sorted({str(name) for name in json.loads(path.read_bytes())["weight_map"].values()})
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise InputError(Diagnostic(f"{path.name} is not an index of shards with a `weight_map`", where)) from None


def array_files(config: Config) -> list[Path]:
    where = config.where("data", "files")
    listed = [_listed(config, text, where) for text in (config.data.files if config.data else ())]
    return [path for paths in listed for path in paths if path.suffix.lower() not in IMAGE_SUFFIXES]


def image_files(config: Config) -> dict[str, list[Path]]:
    """By input name. A bare folder of images in `data` needs no `images` key."""
    assert config.data
    if config.data.images:
        where = config.where("data", "images")
        return {name: _listed(config, text, where, images=True) for name, text in config.data.images.items()}
    return {ANY_INPUT: [path for text in config.data.files for path in _listed(config, text, config.where("data"))]}


def _listed(config: Config, text: str, where: SourceLine | None, images: bool = False) -> list[Path]:
    if re.search(r"[*?[]", text) and not config.path(text).exists():
        found, place = matches(config.folder, text), f"{text} matches"
    elif (path := existing(config, text, where)).is_dir():
        found, place = matches(path, "**/*"), f"the folder {text} holds"
    else:
        return [path]
    # An output folder among the data must not feed its own arrays back in.
    found = {file for file in found if not file.name.endswith((".references.npz", ".failing_input.npz"))}
    for suffixes in (IMAGE_SUFFIXES,) if images else (ARRAY_SUFFIXES, IMAGE_SUFFIXES):
        if wanted := [file for file in found if file.suffix.lower() in suffixes and not file.is_dir()]:
            return sorted(wanted, key=lambda file: _natural(file.as_posix()))
    others = sorted({file.suffix or file.name for file in found if file.is_file()})
    notes = (f"it has only {', '.join(others[:8])} files",) if others else ()
    raise InputError(Diagnostic(f"{place} no {'images' if images else '.npz files and no images'}", where, notes))


def _natural(text: str) -> tuple[list[int | str], str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", text))], text
