# yaml-language-server: $schema=../docs/pth2trt.schema.json
# Video frames in, detections out: docs/recipes/yolo.md. It needs `pip install ultralytics`. Untrained.
model:
  factory: models/yolo11.py:untrained   # for your own weights: {factory: "ultralytics:YOLO", args: [best.pt]}
inputs:
  image: {shape: [batch, 3, 384, 640], range: [0, 1]}
dims:
  batch: {min: 1, opt: 4, max: 16}
preprocess:
  image: {dtype: uint8, layout: nhwc, channels: bgr}
postprocess:
  nms: {format: yolo, score: 0.25, iou: 0.45, max_detections: 100, candidates: 3000}
data:
  factory: models/photos.py:frames
  kwargs: {count: 16, height: 384, width: 640}
precision: [fp32, fp16]
