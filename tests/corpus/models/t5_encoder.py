"""transformers T5 encoder (one layer, relative position buckets), dynamic batch and sequence length."""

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
        self.net = transformers.T5EncoderModel(
            transformers.T5Config(
                vocab_size=100,
                d_model=32,
                d_kv=16,
                d_ff=64,
                num_layers=1,
                num_heads=2,
            )
        )

    def forward(self, input_ids, attention_mask):
        attention_mask = attention_mask.clone()
        attention_mask[:, 0] = 1  # no row is all padding
        return self.net(input_ids=input_ids, attention_mask=attention_mask)[0]
