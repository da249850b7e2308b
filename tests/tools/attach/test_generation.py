"""`init hf:` on small models with random weights, and `generate` through their engines."""

from pathlib import Path

import pytest
import torch
import transformers

from pth2trt.pipeline.checks.references import load_references, typical
from support.recording import converted, initialised, on_engines

SMALL = {"vocab_size": 64, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": 0, "initializer_range": 0.5}
DECODER = {**SMALL, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "max_position_embeddings": 48}
MODELS = {
    "a window": lambda: transformers.MistralForCausalLM(
        transformers.MistralConfig(**DECODER, num_attention_heads=4, num_key_value_heads=2, sliding_window=4)
    ),
    "an encoder": lambda: transformers.BartForConditionalGeneration(
        transformers.BartConfig(
            **SMALL,
            init_std=0.5,
            d_model=16,
            max_position_embeddings=48,
            **{
                f"{part}_{key}": n
                for part in ("encoder", "decoder")
                for key, n in (("layers", 1), ("ffn_dim", 32), ("attention_heads", 2))
            },
        )
    ),
}


@pytest.mark.parametrize(("kind", "stems"), [("a window", ["model"]), ("an encoder", ["encoder", "decoder"])])
def test_generate_gives_the_same_tokens(repo, monkeypatch, kind, stems):
    monkeypatch.chdir(repo.folder)
    torch.manual_seed(0)
    model = MODELS[kind]().eval()
    model.save_pretrained("saved")
    configs, warnings = initialised("hf:saved")
    assert list(configs) == stems and not warnings
    assert configs[stems[-1]].profile.constraints == ("past + new <= 48",) and len(configs[stems[-1]].state) == 2
    ids = torch.randint(3, 64, (3, 7))
    mask = (torch.arange(7) >= torch.tensor([[0], [5], [2]])).long()
    calls = [
        {"input_ids": ids[:1]},
        {"input_ids": ids, "attention_mask": mask if len(stems) == 1 else mask.flip(1)},
        {"input_ids": ids[:2], "num_beams": 3},
    ]

    def generated():
        return [model.generate(**call, min_new_tokens=9, max_new_tokens=9, do_sample=False).tolist() for call in calls]

    want = generated()
    on_engines(model, converted(model, *stems))
    stored = typical(load_references(Path("build", stems[-1], f"{stems[-1]}.references.npz")))
    assert [each.origin for each in stored if each.call] == ["data"] * 6
    assert {(each.origin, each.is_scored) for each in stored} == {("data", True), ("random", False)}
    assert generated() == want and len(set(want[0][0][-9:])) > 2
