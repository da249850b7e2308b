"""Every case of the corpus converts, builds, and matches PyTorch at sizes that the export did not choose."""

from pathlib import Path

import pytest

from pth2trt.pipeline.checks.probes import probe_sizes
from support.convert import convert, load_case

CORPUS = Path(__file__).parent / "corpus"
CASES = [
    pytest.param(
        path, id=f"{path.parent.name}-{path.stem}", marks=[] if path.parent.name == "seeds" else pytest.mark.slow
    )
    for path in sorted(CORPUS.glob("*/*.py"))
]


@pytest.mark.parametrize("case", CASES)
def test_corpus_case(case):
    result = convert(*load_case(case))
    result.assert_right_at(*probe_sizes(result.config.profile, seed=1234))
