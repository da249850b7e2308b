"""A seeded part of PyTorch's operator catalogue gets the verdicts in benchmarks/operators.json."""

import json
import random
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
STORED = json.loads((BENCHMARKS / "operators.json").read_text())
JUDGED = [name for name, (verdict, _) in STORED.items() if verdict != "no sample"]
OPERATORS, SHARES = 160, 4
CHOSEN = random.Random(0).sample(JUDGED, OPERATORS)
SWEPT = ["addmm", "amax", "div.floor_rounding", "linalg.matrix_power", "log1p", "nn.functional.logsigmoid", "squeeze"]


def assert_as_stored(names, *flags):
    # In a process of its own, since importing the catalogue changes PyTorch's global settings.
    command = [sys.executable, BENCHMARKS / "operators.py", "--check", *flags, *names]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"{len(names)} of {len(names)} as stored" in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("share", range(SHARES))
def test_operators_get_their_stored_verdicts(share):
    assert_as_stored(CHOSEN[share::SHARES])


@pytest.mark.slow
def test_swept_operators_get_their_stored_verdicts():
    assert_as_stored(SWEPT, "--sweep")
