import resource
import subprocess
import sys

import pytest

HASH_AND_PROMOTE = """
import sys
from pathlib import Path
from pth2trt.pipeline.store.output_folder import OutputFolder

output = OutputFolder(Path(sys.argv[1]), "model")
with output.locked(print):
    with (output.staging / "model.onnx.data").open("wb") as stream:
        stream.truncate(int(sys.argv[2]))
    print(output.digests.file(output.staging / "model.onnx.data"))
    output.promote()
"""
MEMORY = 200 << 20


@pytest.mark.parametrize("size", [2 * MEMORY, pytest.param(3 << 30, marks=pytest.mark.slow)])
def test_a_file_larger_than_the_memory_is_hashed_and_promoted(tmp_path, size):
    digest = subprocess.check_output(
        [sys.executable, "-c", HASH_AND_PROMOTE, tmp_path, str(size)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY)),
    )
    assert digest.strip() == subprocess.check_output(["sha256sum", tmp_path / "model.onnx.data"]).split()[0]
    assert (tmp_path / "model.onnx.data").stat().st_size == size
