"""Each way of giving a model reaches a graph with that model's values."""

import numpy as np
import pytest
import torch

from pth2trt.pipeline.export import export_model
from pth2trt.pipeline.graph.cpu_runner import GraphRunner

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = torch.linspace(-1, 1, 12).reshape(3, 4)
SAVERS = {
    "scripted": lambda model, path: torch.jit.script(model).save(path),
    "traced": lambda model, path: torch.jit.trace(model, X).save(path),
    "pt2": lambda model, path: torch.export.save(
        torch.export.export(model, (X,), dynamic_shapes=[{0: torch.export.Dim("n")}]), path
    ),
    "onnx": lambda model, path: torch.onnx.export(
        model, (X,), path, dynamo=False, input_names=["x"], dynamic_axes={"x": {0: "n"}}
    ),
    "pickled": torch.save,
}


def exported_output(repo, **model):
    config = repo.config(model=model, inputs={"x": ["n", 4]}, dims={"n": [1, 2, 5]})
    assert export_model(config, repo / "m.onnx", repo / "m.npz").check.status == "passed"
    return next(iter(GraphRunner(repo / "m.onnx").run({"x": X.numpy()}).values()))


@pytest.mark.parametrize("kind", SAVERS)
def test_a_model_file(repo, kind):
    model = torch.nn.Sequential(torch.nn.Linear(4, 2), torch.nn.Tanh()).eval()
    SAVERS[kind](model, str(repo / "saved.pt2"))
    got = exported_output(repo, file="saved.pt2", trust=kind == "pickled")
    np.testing.assert_allclose(got, model(X).detach(), atol=1e-6)


def test_gpu_code_with_weight_norm(repo):
    code = """
        import torch
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.fc = torch.nn.utils.weight_norm(torch.nn.Linear(4, 1, bias=False)).cuda()
            def forward(self, x):
                return self.fc(x.cuda()) + torch.ones(x.shape[0], 1, device="cuda") + torch.ones(1).to("cuda:0")
    """
    repo.write("net.py", code)
    torch.save({"fc.weight": torch.full((1, 4), 2.0)}, repo / "w.pth")
    got = exported_output(repo, factory="net.py:Net", weights="w.pth")
    np.testing.assert_allclose(got, 2 * X.sum(1, keepdim=True) + 2, atol=1e-5)
