"""The known limits of a release of PyTorch, as docs/soundness.md lists them."""

import pytest
import torch


def not_on_pytorch_2_8(limit):
    return pytest.mark.skipif(torch.__version__.startswith("2.8."), reason=f"refused on PyTorch 2.8: {limit}")
