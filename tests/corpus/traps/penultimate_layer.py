"""The last hidden state but one. transformers installs its hooks on the first call, and notes that it has."""

import transformers
from torch import nn

INPUTS = {"input_ids": {"shape": ["batch", 8], "dtype": "int64", "range": [3, 99]}}
DIMS = {"batch": (1, 2, 3)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.CLIPTextModel(
            transformers.CLIPTextConfig(
                vocab_size=100,
                hidden_size=32,
                intermediate_size=48,
                num_hidden_layers=3,
                num_attention_heads=2,
                max_position_embeddings=8,
                bos_token_id=1,
                eos_token_id=2,
            )
        )

    def forward(self, input_ids):
        return self.net(input_ids, output_hidden_states=True).hidden_states[-2]
