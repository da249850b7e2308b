"""Every case of the corpus converts, builds, and matches PyTorch at sizes that the export did not choose.

A case may define `WITNESS()`, inputs that noise would miss, or `REFUSED_AT`, the text of the line that is refused.
"""

import re
import runpy
from pathlib import Path

import pytest
import torch
from torch.utils._pytree import tree_leaves

from pth2trt.pipeline.checks.probe_sizes import probe_sizes
from pth2trt.pipeline.engine import trt
from pth2trt.pipeline.errors import ConversionError
from pth2trt.pipeline.graph.files import read_graph
from pth2trt.pipeline.surgery.capabilities import unread_operators
from support.convert import convert, load_case

CORPUS = Path(__file__).parent / "corpus"
CASES = [
    pytest.param(
        path, id=f"{path.parent.name}-{path.stem}", marks=[] if path.parent.name == "seeds" else pytest.mark.slow
    )
    for path in sorted(CORPUS.glob("*/*.py"))
]
PAGE = (Path(__file__).parents[1] / "docs/graphs.md").read_text(encoding="utf-8")
KERNELS = {name: int(count) for name, count in re.findall(r"(?m)^\| (\w+) \|[^|]+\|[^|]+\| (\d+) \| \d+ \|$", PAGE)}
"""The page's column for pth2trt in fp32."""
COUNTED = {
    path: KERNELS[path.stem]
    for folder in ("seeds", "models")
    for path in (CORPUS / folder).glob("*.py")
    if path.stem in KERNELS
}
RELEASE = ".".join(torch.__version__.split(".")[:2])
REFUSED = {"2.8": ["float_input_sets_shape", "quantile_rank", "flex_attention", "mask_from_max_length"]}
"""What a release of PyTorch cannot trace, as docs/soundness.md lists it."""


def is_as_the_page_measured():
    """Another backend fuses otherwise, and another release of PyTorch exports other graphs."""
    return trt.choose_backend("auto") == trt.RTX and f"and PyTorch {RELEASE}." in PAGE


def test_each_kernel_count_in_the_docs_has_its_case():
    assert KERNELS and sorted(path.stem for path in COUNTED) == sorted(KERNELS)
    assert re.search(r"TensorRT-RTX \S+ and PyTorch \d+\.\d+\.", PAGE)


@pytest.mark.parametrize("case", CASES)
def test_corpus_case(case):
    if "torch.jit.script" in case.read_text(encoding="utf-8") and not hasattr(torch.jit, "script"):
        pytest.skip("the model itself does not run on this release of PyTorch")
    if (RELEASE, case.stem) == ("2.8", "mask_row_prefix"):
        pytest.skip("torch.export fails on it, and this release's TorchScript exporter then ends the process")
    if case.stem in REFUSED.get(RELEASE, ()):
        with pytest.raises(ConversionError, match=rf"{case.name}:\d+"):
            convert(*load_case(case))
        return
    defined = runpy.run_path(str(case))
    if text := defined.get("REFUSED_AT"):
        with pytest.raises(ConversionError) as refusal:
            convert(*load_case(case))
        assert any(found.where and text in found.where.text for found in refusal.value.diagnostics)
        return
    result = convert(*load_case(case))
    assert not unread_operators(read_graph(result.fixed_path).graph), "the capability table does not speak for these"
    if witness := defined.get("WITNESS"):
        result.assert_right_at(dict(zip(defined["INPUTS"], (x.numpy() for x in tree_leaves(witness())), strict=True)))
    result.assert_right_at(*probe_sizes(result.config.profile, seed=1234))
    if case in COUNTED and is_as_the_page_measured():
        assert result.build.kernels <= COUNTED[case], "more kernels than docs/graphs.md says"
