"""Undoes what a call leaves on the model, such as a grid cached for one size, so that every call starts alike."""

from __future__ import annotations

from typing import Any

import torch

from ..torch_compat import BUFFERS, PARAMETERS, SUBMODULES, write_count

_COPIED_BYTES = 64 << 20
"""Larger buffers are weights in all but name, and a copy of each would double the model."""
_SETTLED_BY_FIRST_CALL = ("MultiScaleRoIAlign",)
"""These infer their settings once and keep them at every later size, so a deployed one has always been called."""


class ModuleState:
    def __init__(self, model: torch.nn.Module) -> None:
        self.settles_on_first_call = False
        self._containers: list[tuple[str, Any, Any]] = []
        self._tensors: list[tuple[str, torch.Tensor, torch.Tensor]] = []
        for path, module in model.named_modules():
            if any(kind.__name__ in _SETTLED_BY_FIRST_CALL for kind in type(module).__mro__):
                self.settles_on_first_call = True
                continue
            attributes = vars(module)
            self._containers.append((path, attributes, dict(attributes)))
            for key, value in {**attributes, **dict(module.named_buffers(recurse=False))}.items():
                name = f"{path}.{key}".lstrip(".")
                if type(value) in (list, dict) and key not in (PARAMETERS, SUBMODULES):
                    self._containers.append((name.removesuffix(BUFFERS).rstrip("."), value, value.copy()))
                elif isinstance(value, torch.Tensor) and not value.is_inference() and value.nbytes <= _COPIED_BYTES:
                    self._tensors.append((name, value, value.detach().clone()))
        self._versions = [write_count(tensor) for _, tensor, _ in self._tensors]

    def changes(self) -> list[str]:
        """The attributes that differ from when the model was loaded."""
        written = zip(self._tensors, self._versions, strict=True)
        return [name for (name, tensor, _), version in written if write_count(tensor) != version] + [
            f"{path}.{key}".lstrip(".") for path, live, saved in self._containers for key in _changed(live, saved)
        ]

    def restore(self) -> None:
        for _, live, saved in self._containers:
            if _changed(live, saved):
                live.clear()
                live.extend(saved) if isinstance(live, list) else live.update(saved)
        for index, (_, tensor, saved) in enumerate(self._tensors):
            if write_count(tensor) != self._versions[index]:
                with torch.no_grad():
                    tensor.resize_(saved.shape).copy_(saved)
                self._versions[index] = write_count(tensor)


def _changed(live: Any, saved: Any) -> list[Any]:
    now, before = (dict(enumerate(c)) if isinstance(c, list) else c for c in (live, saved))
    return [key for key in {**before, **now} if key not in now or key not in before or now[key] is not before[key]]
