"""Words the reasons why a model cannot be captured, each with the change that would mend it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ...config.profile import Sizes, describe
from ...errors import ConversionError, Diagnostic
from .. import torch_compat
from ..branches.variant import Variant
from ..lowering import Unsupported
from ..lowerings.quantized_models import refusal_of_int8_layers
from ..model.wrapped import OutputsChanged, WrappedModel
from ..sizes.advice import narrower_dims
from ..sizes.formula import all_of, negation
from ..sizes.space import SizeSpace
from ..tracing.guards import Guard
from .causes import blame_obstacle, help_for_needing_a_number, help_for_tracing
from .source_lines import summary_of


class ExporterFault(ConversionError):
    """An exporter failed for a reason that is no branch of the model's, so the other may be tried."""


def untraceable(variant: Variant, wrapped: WrappedModel) -> ConversionError:
    assert variant.failed and variant.failed.error
    error = variant.failed.error
    where = wrapped.sources.raised(error) or wrapped.definition
    notes: tuple[str, ...] = (f"while tracing at {describe(variant.example)}",) if variant.example else ()
    if isinstance(error, OutputsChanged):
        return wrapped.refusal_for(error)
    if isinstance(error, Unsupported):
        return ConversionError(Diagnostic(error.reason, where, notes, error.help))
    if quantized := refusal_of_int8_layers(wrapped.model, where or wrapped.config.where("model")):
        return ExporterFault(quantized)
    if torch_compat.is_undecided_condition(error) or torch_compat.is_unknown_result(error):
        # The TorchScript tracer would freeze the answer of an operator that returns a Python value, with no warning.
        return (ConversionError if torch_compat.is_unknown_result(error) else ExporterFault)(
            Diagnostic(
                "Python needs a number here that depends on a tensor's values, and a graph cannot hand it one",
                where,
                (summary_of(error), *notes),
                help_for_needing_a_number(error),
            )
        )
    notes = (summary_of(error), *notes)
    if wrapped.sources.raised(error):
        return ExporterFault(Diagnostic("PyTorch cannot trace this line", where, notes, help_for_tracing(error)))
    blamed = blame_obstacle(variant.failed.obstacles, summary_of(error), notes)
    return ExporterFault(blamed or Diagnostic("PyTorch cannot trace this model", where, notes, help_for_tracing(error)))


def frozen_sizes(guards: Sequence[Guard], space: SizeSpace, example: Sizes) -> ConversionError:
    in_python = "keep the size out of Python loops, lists and plain numbers, and use tensor operators on the whole axis"
    in_operator = (
        "an operator here takes it only as a plain number: use one that keeps it dynamic, such as torch.arange"
    )
    return ConversionError(
        *(
            Diagnostic(
                f"this line freezes a dynamic size: the graph would be right only where {_listed(group)}",
                group[0].source,
                (_wrong_at(group, space, example),),
                f"{in_operator if group[0].kind == 'operator' else in_python}; "
                f"or write a number for {_names(group)} in the input's shape",
            )
            for group in _by_line(guards)
        )
    )


def too_many_regions(guards: Sequence[Guard], space: SizeSpace, example: Sizes, limit: int) -> ConversionError:
    edit = "compute the same thing at every size, or raise export.max_variants"
    return ConversionError(
        *(
            Diagnostic(
                f"the model changes with its size here ({_listed(group[:1])}), and needs more than {limit} variants",
                group[0].source,
                (_wrong_at(group[:1], space, example),),
                _advice(edit, [guard for guard in group if guard.condition.at(example)], space, example),
            )
            for group in _by_line(guards)
        )
    )


def _by_line(guards: Iterable[Guard]) -> list[list[Guard]]:
    groups: dict[str, list[Guard]] = {}
    for guard in guards:
        groups.setdefault(str(guard.source), []).append(guard)
    return list(groups.values())


def _listed(guards: Sequence[Guard]) -> str:
    return " and ".join(dict.fromkeys(str(guard.condition) for guard in guards))


def _names(guards: Sequence[Guard]) -> str:
    return " and ".join(sorted({name for guard in guards for name in guard.condition.names}))


def _wrong_at(guards: Sequence[Guard], space: SizeSpace, example: Sizes) -> str:
    broken = negation(all_of(guard.condition for guard in guards))
    found = space.solve(broken)
    share = f"{found.count:,} of {space.combinations(broken.names):,} declared sizes"
    return f"that fails at {share}, such as {describe(found.examples[0] if found.examples else example)}"


def _advice(edit: str, guards: Sequence[Guard], space: SizeSpace, example: Sizes) -> str:
    dims = narrower_dims(all_of(guard.condition for guard in guards), space, example)
    return f"{edit}; or declare {dims}" if dims else edit
