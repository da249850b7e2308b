"""A lack of memory or of room is named for what it is, and nothing else is."""

import errno
import os

import pytest

from pth2trt import InputError, MachineError
from pth2trt.pipeline.config.user_code import running
from pth2trt.pipeline.runner.failures import explain_failure

TOO_MUCH = "torch.empty(2**60, dtype=torch.uint8)"


def explained(code, folder):
    (path := folder / "net.py").write_text(f"import errno, numpy, os, torch\n{code}\n")
    with pytest.raises(Exception) as caught, running("importing net.py", folder):
        exec(compile(path.read_text(), str(path), "exec"), {})
    return explain_failure(caught.value)


@pytest.mark.parametrize(
    "code",
    [
        TOO_MUCH,
        "numpy.empty(2**60, 'uint8')",
        "raise torch.OutOfMemoryError('Tried to allocate 2.00 GiB')",
        "import mmap; mmap.mmap(-1, 2**60)",
        f"try: {TOO_MUCH}\nexcept RuntimeError as error: raise ValueError('bad checkpoint') from error",
    ],
)
def test_out_of_memory_in_the_users_code(tmp_path, code):
    error = explained(code, tmp_path)
    assert isinstance(error, MachineError) and error.diagnostics[0].message == "out of memory"


@pytest.mark.parametrize(
    "code", ["raise ValueError('File too large')", "raise OSError('File too large')", "1 // 0  # MemoryError"]
)
def test_the_users_own_words_are_no_shortage(tmp_path, code):
    error = explained(code, tmp_path)
    assert isinstance(error, InputError) and error.diagnostics[0].where.line == 2


def test_a_limit_on_a_files_size_is_not_a_full_disk():
    too_large, full = (explain_failure(OSError(number, os.strerror(number))) for number in (errno.EFBIG, errno.ENOSPC))
    assert too_large.exit_code == 3 and "limit on a file's size" in str(too_large) and "full" not in str(too_large)
    assert full.exit_code == 3 and "the disk is full" in str(full)


def test_out_of_memory_in_forward(repo):
    repo.edit("net.py", "shifted = torch.zeros_like(features)", f"shifted = {TOO_MUCH}")
    told = repo.run("export", "model.yaml", exits=3).stderr
    assert "error: out of memory" in told and "net.py:20" in told and "1152921504606846976 bytes" in told


def test_the_models_own_file_too_large_is_told_at_its_line(repo):
    repo.edit("cli.py", "WIDTH = 16", "raise ValueError('File too large')")
    told = repo.run("export", "model.yaml", exits=2).stderr
    assert "ValueError: File too large" in told and "cli.py:1" in told
