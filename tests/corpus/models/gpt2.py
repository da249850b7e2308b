"""transformers GPT-2 (one layer, logits, no cache), dynamic batch and sequence length."""

import transformers
from torch import nn

INPUTS = {
    "input_ids": {"shape": ["batch", "length"], "dtype": "int64", "range": [1, 99]},
    "attention_mask": {"shape": ["batch", "length"], "dtype": "int64", "range": [0, 1]},
}
DIMS = {"batch": (1, 2, 3), "length": (2, 12, 48)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(
                vocab_size=100,
                n_embd=32,
                n_layer=1,
                n_head=2,
                n_positions=64,
                use_cache=False,
                initializer_range=0.2,
                bos_token_id=0,
                eos_token_id=0,
            )
        )

    def forward(self, input_ids, attention_mask):
        attention_mask = attention_mask.clone()
        attention_mask[:, 0] = 1  # no row is all padding
        return self.net(input_ids=input_ids, attention_mask=attention_mask)[0]
