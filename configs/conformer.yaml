# yaml-language-server: $schema=../docs/pth2trt.schema.json
# A speech encoder for 0.5 to 10 seconds of audio, with a padding mask made from an integer input. Untrained.
model:
  factory: models/conformer.py:conformer
  kwargs: {layers: 16}
inputs:
  audio_signal: {shape: [batch, 80, frames], range: [-4, 4]}
  length: {shape: [batch], dtype: int64, range: [50, 1000]}
dims:
  batch: {min: 1, opt: 2, max: 4}
  frames: {min: 50, opt: 400, max: 1000}
outputs: [encoded, encoded_length]
precision: fp16
