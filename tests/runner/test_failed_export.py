"""A failed export keeps its graph and the input that shows the fault."""

import numpy as np
import onnxruntime

TRACED_WRONGLY = """\
import torch


class Net(torch.nn.Module):
    def forward(self, x):
        y = x * 1e-7
        return -y if torch.compiler.is_compiling() else y
"""


def test_the_kept_files_show_the_fault_and_go_with_the_next_success(repo):
    before, failed = repo.files(), repo.out / "model.failed"
    (repo.path / "wrong.py").write_text(TRACED_WRONGLY)
    config = "model: {factory: wrong.py:Net}\ninputs: {x: [1, 64]}\noutputs: [y]\nexport: {exporter: dynamo}\n"
    (repo.path / "model.yaml").write_text(config)
    told = repo.run("export", "model.yaml", "-q", exits=1).stderr
    assert "kept as build/model/model.failed/model.onnx" in told and "model.failing_input.npz" in told
    assert repo.files() == before

    with np.load(failed / "model.failing_input.npz") as arrays:
        (wrong,) = onnxruntime.InferenceSession(failed / "model.onnx").run(None, {"x": arrays["x"]})
        assert wrong.any()
        np.testing.assert_allclose(wrong, -arrays["expected/y"], rtol=1e-6)

    repo.configure("")
    assert set(repo.actions("build", "model.yaml").values()) == {"up to date"}
    assert not failed.exists()
