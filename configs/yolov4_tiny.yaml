# yaml-language-server: $schema=../docs/pth2trt.schema.json
# A detector at one fixed size. The fields of its named tuple, boxes and scores, name the outputs. Untrained.
model:
  factory: models/yolo.py:yolov4_tiny
  kwargs: {classes: 80}
inputs:
  image: {shape: [16, 3, 416, 416], range: [0, 1]}
data:
  factory: models/photos.py:crops
  kwargs: {batches: 1, batch: 16, size: 416}
precision: fp16
