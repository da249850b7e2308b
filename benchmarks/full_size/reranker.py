"""A MiniLM reranker at its real size, over the range that it is served at."""

import transformers
from torch import nn

INPUTS = {"input_ids": {"shape": ["batch", "length"], "dtype": "int64", "range": [0, 30521]}}
DIMS = {"batch": (1, 8, 64), "length": (2, 128, 512)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.BertForSequenceClassification(
            transformers.BertConfig(
                hidden_size=384,
                intermediate_size=1536,
                num_hidden_layers=6,
                num_attention_heads=12,
                num_labels=1,
            )
        )

    def forward(self, input_ids):
        return self.net(input_ids).logits
