# yaml-language-server: $schema=../docs/pth2trt.schema.json
# The same encoder, converted from a TorchScript file. With a file of your own, write
#   model: {file: conformer.ts}
# No weights are committed here, so a factory writes the file and returns its path, which is opened in the same way.
model:
  factory: models/conformer.py:torchscript_file
  kwargs: {layers: 16}
inputs:
  audio_signal: {shape: [batch, 80, frames], range: [-4, 4]}
  length: {shape: [batch], dtype: int64, range: [50, 1000]}
dims:
  batch: {min: 1, opt: 2, max: 4}
  frames: {min: 50, opt: 400, max: 1000}
outputs: [encoded, encoded_length]
precision: fp32
