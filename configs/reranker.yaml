# yaml-language-server: $schema=../docs/pth2trt.schema.json
# A cross-encoder that scores pairs of a query and a passage, for Triton. It needs transformers, which downloads its
# weights (90 MB) from Hugging Face.
model:
  factory: transformers:AutoModelForSequenceClassification.from_pretrained
  args: [cross-encoder/ms-marco-MiniLM-L6-v2]
inputs:
  input_ids: {shape: [pairs, tokens], dtype: int64, range: [0, 30521]}
  token_type_ids: {shape: [pairs, tokens], dtype: int64, range: [0, 1]}
  attention_mask: {shape: [pairs, tokens], dtype: int64, kind: mask}
dims:
  pairs: {min: 1, opt: 8, max: 32}
  tokens: {min: 4, opt: 128, max: 512}
outputs: [logits]
precision: fp16
triton:
  dynamic_batching: true
  max_queue_delay_microseconds: 2000
  instances: 2
  warmup: true
