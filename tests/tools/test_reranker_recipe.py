"""docs/recipes/reranker.md, from its own lines."""

import re
import shlex
import shutil

import numpy as np
import pytest

import pth2trt
from support.command_line import PROJECT, Repo
from support.triton_server import Triton

PAGE = (PROJECT / "docs/recipes/reranker.md").read_text()
CONFIG = PROJECT / "configs/reranker.yaml"


def first_block(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1]


def test_the_page_quotes_the_config():
    assert CONFIG.read_text().endswith(first_block("yaml"))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_reranker_scores_as_pytorch_does_and_triton_takes_its_requests(tmp_path, program):
    import torch
    from transformers import AutoModelForSequenceClassification

    triton = Triton.prepare(program, tmp_path)
    (tmp_path / "configs").mkdir()
    shutil.copy(CONFIG, tmp_path / "configs")
    for command in re.findall(r"^pth2trt (.*)", first_block("sh"), re.M):
        Repo(tmp_path).run(*shlex.split(command))

    client = {}
    exec(first_block("python"), client)
    pairs, model = client["pairs"], AutoModelForSequenceClassification.from_pretrained(client["tokenizer"].name_or_path)
    wanted = model(**{name: torch.from_numpy(ids) for name, ids in pairs.items()}).logits.detach().numpy()
    scores = pth2trt.load(tmp_path / "build/reranker", runtime="onnxruntime")(**pairs)["logits"]
    np.testing.assert_allclose(scores, wanted, atol=0.05)
    assert scores.argmax() == 1

    with triton.serving(tmp_path / "triton-models") as server:
        assert server.infer("reranker", pairs)["model_version"] == "1"
        calls = [call.partition(" ")[2] for call in server.calls()]
    warmup = "with 8 of attention_mask:1:128 input_ids:1:128 token_type_ids:1:128"
    assert calls == [warmup, warmup, "with 1 of attention_mask:3:64 input_ids:3:64 token_type_ids:3:64"]
