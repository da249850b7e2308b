# yaml-language-server: $schema=../docs/pth2trt.schema.json
# A pretrained classifier in three precisions. The factory downloads its weights (45 MB) from Hugging Face.
model:
  factory: models/resnet.py:resnet18
  args: [timm/resnet18.a1_in1k]
inputs:
  image: {shape: [batch, 3, 224, 224], range: [-2.1, 2.6]}
dims:
  batch: {min: 1, opt: 4, max: 8}
outputs: [logits]
data:
  factory: models/photos.py:crops
  kwargs: {batches: 16, batch: 4, size: 224, normalise: true}
precision: [fp32, fp16, int8]
