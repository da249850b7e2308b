# yaml-language-server: $schema=../docs/pth2trt.schema.json
# A whole stereo network: feature pyramid, three cost volumes and deformable aggregation, with no plugin. Untrained.
model:
  factory: models/stereo.py:aanet
  kwargs: {max_disparity: 192}
inputs:
  left: {shape: [1, 3, 288, 576], range: [0, 1]}
  right: {shape: [1, 3, 288, 576], range: [0, 1]}
outputs: [disparity]
data:
  factory: models/photos.py:stereo_pairs
  kwargs: {count: 2, height: 288, width: 576}
precision: fp16
