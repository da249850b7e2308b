"""The faults of TensorRT that we know of: which releases and GPUs have each, what meets it, and the remedy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.profile import Profile
from ..errors import Diagnostic
from ..graph.walking import all_tensors
from . import fault_patterns as patterns
from .target import Runtime
from .trt import CLASSIC, RTX, TITLES, BackendName, version_numbers

if TYPE_CHECKING:
    from ..graph.ir import Node

_ISSUES = "https://github.com/NVIDIA/TensorRT/issues/"
_CHECK = "`pth2trt verify --require-gpu` shows whether this engine is wrong"


@dataclass(frozen=True)
class Fault:
    backend: BackendName
    releases: tuple[str, str | None]
    """The first and the last that it was seen on. None for the last, where it is taken to be there still."""
    problem: str
    pattern: Callable[[patterns.Model], Iterator[Node | None]]
    """None stands for the model as a whole."""
    reports: tuple[int, ...]
    """Issues of NVIDIA/TensorRT. There is none for what our own tests found."""
    remedy: str = ""
    rule: str = ""
    """The rule that steers around it."""
    capability: str = ""
    """The compute capability, where only one has it."""

    def is_in(self, runtime: Runtime) -> bool:
        (first, last), release = self.releases, version_numbers(runtime.version)[:2]
        in_release = version_numbers(first) <= release and (last is None or release <= version_numbers(last))
        on_gpu = not self.capability or runtime.takes_capability(self.capability)
        return runtime.backend == self.backend and in_release and on_gpu

    def diagnostic(self) -> Diagnostic:
        first, last = self.releases
        releases = first if first == last else f"{first} to {last}" if last else f"{first} and later"
        gpus = f" on compute capability {self.capability}" if self.capability else ""
        notes = [f"reported in {_ISSUES}{number}" for number in self.reports]
        steering = f"the rule `{self.rule}` of `pth2trt fix` avoids it where it can" if self.rule else ""
        remedy = "; ".join(filter(None, (steering, self.remedy))) or "no remedy is known"
        message = f"known fault of {TITLES[self.backend]} {releases}{gpus}: {self.problem}"
        return Diagnostic(message, notes=tuple(notes), help=remedy)


FAULTS = (
    Fault(
        CLASSIC,
        ("10.3", "10.4"),
        "a transformer with dynamic sizes can be wrong",
        patterns.dynamic_attention,
        (4419,),
        "use 10.5 or later",
    ),
    Fault(
        CLASSIC,
        ("10.3", "10.4"),
        "a ViT with rotary positions, such as DINOv3, can be wrong in fp16, and on 10.4 in fp32 too",
        patterns.rotary_vision_attention,
        (4723, 4742),
    ),
    Fault(
        CLASSIC,
        ("10.3", "10.7"),
        "an engine with several profiles can be wrong",
        patterns.several_profiles,
        (4250,),
        "remove `build.profiles`, or use 10.8 or later",
    ),
    Fault(
        CLASSIC,
        ("10.3", "10.7"),
        "a boolean constant can crash it",
        patterns.boolean_constants,
        (4224,),
        "use 10.8 or later",
    ),
    Fault(
        CLASSIC,
        ("10.7", "10.12"),
        "a fused Transpose can be wrong at batch 1 of a dynamic profile",
        patterns.transposes_at_batch_one,
        (4533,),
        "return the transposed tensor as an output too, or build batch 1 as an engine of its own",
    ),
    Fault(
        CLASSIC,
        ("10.8", None),
        "CumSums of one tensor that differ in axis or direction all give the same result",
        patterns.unlike_cumsums,
        (4551, 4513),
        rule="separate-cumsums",
    ),
    Fault(
        CLASSIC,
        ("10.11", "11.1"),
        "attention whose keys a strided convolution shortens, as in SegFormer, can be wrong at a batch above 1",
        patterns.batched_reduced_attention,
        (4853,),
        "keep the batch at 1",
    ),
    Fault(
        CLASSIC,
        ("10.12", "10.13"),
        "a Clip from 0 after a linear layer, such as ReLU6, loses its upper bound",
        patterns.capped_relus_after_products,
        (4606,),
        rule="clip-after-linear",
    ),
    Fault(
        CLASSIC,
        ("10.14", "11.1"),
        "deformable attention, as in D-FINE and RT-DETR, can be wrong even in fp32",
        patterns.deformable_attention,
        (4813,),
        "10.13 was right at a fixed batch of 1",
    ),
    Fault(
        CLASSIC,
        ("10.16", "10.16"),
        "fused attention can be wrong in fp16 and bf16",
        patterns.half_attention,
        (4837,),
        "keep the attention in fp32 with `calibration.keep`, which breaks the fusion",
        capability="12.0",
    ),
    Fault(
        CLASSIC,
        ("10.16", "10.16"),
        "Min and Clip turn NaN into a number, so a later test for NaN misses it",
        patterns.bounds_before_nan_tests,
        (4758, 4773),
        "test for NaN before taking the bound",
    ),
    Fault(
        CLASSIC,
        ("11.1", "11.2"),
        "an If of dynamic size is wrong before a Transpose and a Resize",
        patterns.dynamic_ifs_before_transposed_resizes,
        (4846,),
        "else transpose before the branch",
        rule="if-to-where",
    ),
    Fault(
        CLASSIC,
        ("11.2", "11.2"),
        "fused attention in fp16 or bf16 reads a transposed input with the wrong strides",
        patterns.half_attention_of_transposed_inputs,
        (4826,),
        "pass the input already transposed, or leave `build.io_dtype` at `model`",
    ),
    Fault(
        RTX,
        ("1.4", "1.4"),
        "an If is wrong at the largest size of a dynamic shape, or does not run",
        patterns.dynamic_ifs,
        (),
        rule="if-to-where",
    ),
    Fault(
        RTX,
        ("1.4", "1.4"),
        "a scatter of more updates than the data has places does not run",
        patterns.long_scatters,
        (),
        rule="long-scatter",
    ),
    Fault(RTX, ("1.4", "1.4"), "wav2vec2 is wrong in fp16", patterns.half_grouped_1d_convolutions, (), "use fp32"),
    Fault(
        RTX,
        ("1.4", "1.4"),
        "fp32 products are only as exact as TF32, so a top k of their results can select other items",
        patterns.selections_from_fp32_products,
        (),
    ),
)


def faults_of(runtime: Runtime) -> list[Fault]:
    return [fault for fault in FAULTS if fault.is_in(runtime)]


def faults_met(runtime: Runtime, graph: Path, profiles: list[Profile]) -> list[Diagnostic]:
    """A warning for each of the runtime's faults that the graph meets, at the first line that does."""
    if not (faults := faults_of(runtime)):
        return []
    from ..graph.files import read_graph  # and onnx, whose import takes as long as a small build
    from ..graph.shapes.fallback import facts_of

    model, warnings = patterns.Model(read_graph(graph).graph, profiles), []
    # The file's word alone is taken: the shape analysis may need ONNX Runtime, which a build must do without.
    for value in all_tensors(model.graph):
        if not value.is_constant:
            value.facts = facts_of(value.declared, value, {}, model.graph.region)
    for fault in faults:
        if nodes := list(fault.pattern(model)):
            where = next((node.source for node in nodes if node and node.source), None)
            known = fault.diagnostic()
            others = (f"{len(nodes)} nodes meet it",) if len(nodes) > 1 else ()
            warnings.append(replace(known, where=where, notes=(*others, *known.notes, _CHECK)))
    return warnings
