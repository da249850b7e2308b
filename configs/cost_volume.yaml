# yaml-language-server: $schema=../docs/pth2trt.schema.json
# Two inputs that share their sizes, and a volume filled by slice assignments.
# At the narrowest widths the larger disparities pass the image's edge, and their slices are empty. Untrained.
model:
  factory: models/stereo.py:cost_volume
  kwargs: {max_disparity: 192}
inputs:
  left: {shape: [1, 3, height, width], range: [0, 1]}
  right: {shape: [1, 3, height, width], range: [0, 1]}
dims:
  height: {min: 128, opt: 384, max: 544, step: 4}
  width: {min: 160, opt: 640, max: 1248, step: 4}
data:
  factory: models/photos.py:stereo_pairs
  kwargs: {count: 2, height: 384, width: 640}
precision: [fp32, fp16]
