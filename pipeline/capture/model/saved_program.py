"""A `.pt2` program as a module, so that it is traced and checked like any other."""

from __future__ import annotations

from typing import Any

import torch
import torch.fx.traceback

from ...config import Config
from ...errors import ConversionError, Diagnostic, InputError
from .. import torch_compat
from ..tracing.trace import is_dynamic


class SavedProgram(torch.nn.Module):
    def __init__(self, program: torch.export.ExportedProgram, config: Config) -> None:
        super().__init__()
        self.program, self._ranges = program.module(), program.range_constraints
        self._saved = {node.name: node.meta.get("val") for node in self.program.graph.find_nodes(op="placeholder")}
        tensors = [name for name, value in self._saved.items() if isinstance(value, torch.Tensor)]
        given = [spec.name for spec in config.profile.inputs]
        if len(given) != len(tensors):
            message = f"the saved program takes {', '.join(tensors)}, and the config gives {', '.join(given)}"
            raise InputError(Diagnostic(message, config.where("inputs")))
        self._order = given if set(given) == set(tensors) else tensors
        self._refuse_static_axes(config)

    def forward(self, *tensors: torch.Tensor) -> Any:
        arguments = {**self._saved, **dict(zip(self._order, tensors, strict=True))}
        if not torch_compat.checks_its_sizes(self.program):
            self._check_sizes(arguments)
        # Run node by node, each node's saved source line passes to what is traced from it.
        with torch.fx.traceback.preserve_node_meta():
            flat = torch.fx.Interpreter(self.program).run(*arguments.values(), enable_io_processing=False)
        return self.program.graph.process_outputs(flat)

    def _check_sizes(self, arguments: dict[str, Any]) -> None:
        """Raises outside the saved ranges. A saved size is `step * symbol + offset`, and inputs may share a symbol."""
        values: dict[Any, Any] = {}
        for name in self._order:
            for saved, size in zip(self._saved[name].shape, arguments[name].shape, strict=False):
                expression = torch_compat.expression_of(saved)
                for symbol in getattr(expression, "free_symbols", ()):
                    step, offset = expression.coeff(symbol), expression.subs(symbol, 0)
                    if not (step and offset.is_Integer and expression == step * symbol + offset):
                        continue
                    value = values.setdefault(symbol, (size - int(offset)) // int(step))
                    torch_compat.assume(size == value * int(step) + int(offset))
                    bounds = self._ranges.get(symbol)
                    # torch.export records 2 as the lower bound of a size that may also be 1.
                    if bounds is not None and bounds.lower > 2:
                        torch_compat.assume(value >= int(bounds.lower))
                    if bounds is not None and bounds.upper.is_Integer:
                        torch_compat.assume(value <= int(bounds.upper))

    def _refuse_static_axes(self, config: Config) -> None:
        frozen = [
            Diagnostic(
                f"{declared} is declared dynamic, but the saved program has axis {axis} of {name} fixed at {saved}",
                config.where("inputs", spec.name),
                help=f"export the program again with that axis in dynamic_shapes, or write {saved} for it",
            )
            for spec, name in zip(config.model_inputs, self._order, strict=True)
            for axis, (declared, saved) in enumerate(zip(spec.shape, self._saved[name].shape, strict=False))
            if isinstance(saved, int) and is_dynamic(declared, config.profile)
        ]
        if frozen:
            raise ConversionError(*frozen)
