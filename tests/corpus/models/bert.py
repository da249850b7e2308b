"""transformers BERT (one layer), dynamic batch and sequence length."""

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
        self.net = transformers.BertModel(
            transformers.BertConfig(
                vocab_size=100,
                hidden_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=64,
                initializer_range=0.2,
            )
        )

    def forward(self, input_ids, attention_mask):
        attention_mask = attention_mask.clone()
        attention_mask[:, 0] = 1  # no row is all padding
        return self.net(input_ids=input_ids, attention_mask=attention_mask)[:2]
