"""Small graphs as ONNX text, and PyTorch as their oracle."""

import numpy as np
import torch

_TYPES = {"float32": "float", "float64": "double"}


def attributes(**values):
    def spell(value):
        return f'"{value}"' if isinstance(value, str) else str(list(value) if isinstance(value, tuple) else value)

    return "<" + ", ".join(f"{name} = {spell(value)}" for name, value in values.items()) + ">" if values else ""


def tensor(name, shape, dtype="float32"):
    dims = f"[{','.join(map(str, shape))}]" if len(shape) else ""
    return f"{_TYPES.get(np.dtype(dtype).name, np.dtype(dtype).name)}{dims} {name}"


def by_torch(function):
    """For `fixed(..., expected=)`: the function's results on the feed's arrays, in order."""

    def expected(feed):
        results = function(*(torch.tensor(array) for array in feed.values()))
        return [result.numpy() for result in (results if isinstance(results, tuple | list) else [results])]

    return expected
