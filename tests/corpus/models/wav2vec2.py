"""transformers Wav2Vec2ForCTC (one layer) with a padding mask, dynamic batch and audio length."""

import transformers
from torch import nn

INPUTS = {
    "audio": {"shape": ["batch", "samples"]},
    "attention_mask": {"shape": ["batch", "samples"], "dtype": "int64", "range": [0, 1]},
}
DIMS = {"batch": (1, 2, 3), "samples": (200, 800, 1999)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = transformers.Wav2Vec2ForCTC(
            transformers.Wav2Vec2Config(
                vocab_size=16,
                hidden_size=32,
                num_hidden_layers=1,
                num_attention_heads=2,
                intermediate_size=64,
                conv_dim=(16, 16, 16),
                conv_stride=(5, 2, 2),
                conv_kernel=(10, 3, 3),
                num_conv_pos_embeddings=16,
                num_conv_pos_embedding_groups=2,
                initializer_range=0.2,
            )
        )

    def forward(self, audio, attention_mask):
        return self.net(audio, attention_mask=attention_mask).logits
