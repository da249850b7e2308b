# yaml-language-server: $schema=../docs/pth2trt.schema.json
# Normalisation inside the model: the engine takes uint8 frames of any size in the range. Untrained.
model:
  factory: models/resnet.py:resnet101
inputs:
  image: {shape: [batch, height, width, 3], dtype: uint8, range: [0, 255]}
dims:
  batch: {min: 1, opt: 1, max: 4}
  height: {min: 160, opt: 224, max: 320}
  width: {min: 160, opt: 224, max: 320}
outputs: [logits]
data:
  factory: models/resnet.py:frames
  kwargs: {batches: 4, batch: 1, size: 224}
precision: fp16
