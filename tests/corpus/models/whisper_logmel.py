"""transformers Whisper encoder (one layer) behind Whisper's torch.stft log-mel front end, dynamic batch."""

import torch
import transformers
from torch import nn
from transformers.models.whisper.modeling_whisper import WhisperEncoder

INPUTS = {"audio": {"shape": ["batch", 3200]}}
DIMS = {"batch": (1, 2, 3)}


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("filters", torch.rand(16, 201) ** 16)
        self.net = WhisperEncoder(
            transformers.WhisperConfig(
                num_mel_bins=16,
                d_model=32,
                encoder_layers=1,
                encoder_attention_heads=2,
                encoder_ffn_dim=64,
                max_source_positions=10,
                init_std=0.2,
            )
        )

    def forward(self, audio):
        spectrum = torch.stft(audio, 400, 160, window=torch.hann_window(400), return_complex=True)
        mel = (self.filters @ spectrum[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        mel = torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8)
        return self.net((mel + 4) / 4)[0]
