"""Every case of the corpus converts, builds, and matches PyTorch at sizes that the export did not choose."""

import re
from pathlib import Path

import pytest
import torch

from pth2trt.pipeline.checks.probes import probe_sizes
from pth2trt.pipeline.engine import trt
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


def is_as_the_page_measured():
    """Another backend fuses otherwise, and another release of PyTorch exports other graphs."""
    release = ".".join(torch.__version__.split(".")[:2])
    return trt.choose_backend("auto") == trt.RTX and f"and PyTorch {release}." in PAGE


def test_each_kernel_count_in_the_docs_has_its_case():
    assert KERNELS and sorted(path.stem for path in COUNTED) == sorted(KERNELS)
    assert re.search(r"TensorRT-RTX \S+ and PyTorch \d+\.\d+\.", PAGE)


@pytest.mark.parametrize("case", CASES)
def test_corpus_case(case):
    result = convert(*load_case(case))
    result.assert_right_at(*probe_sizes(result.config.profile, seed=1234))
    if case in COUNTED and is_as_the_page_measured():
        assert result.build.kernels <= COUNTED[case], "more kernels than docs/graphs.md says"
