import random

import pytest


@pytest.fixture(autouse=True)
def seeded(request):
    """Each test has its own random values, the same on every run."""
    import torch

    random.seed(request.node.name)
    torch.manual_seed(random.getrandbits(32))
