# Convert with: pth2trt run text_encoder.yaml
model:  # paths are relative to this file
  factory: pipe.py:make
  module: text_encoder
  # weights: best.pth  # unless the factory loads its own

inputs:  # a name in a shape is a dynamic size; `range: [low, high]` bounds the probes
  input_ids: {shape: [batch, length], dtype: int64, range: [0, 53]}

dims:  # the engine is checked from min to max, and tuned for opt; `step: 32` allows every 32nd size
  batch: {min: 1, opt: 1, max: 8}
  length: {min: 1, opt: 77, max: 77}

# outputs: [last_hidden_state, pooler_output]  # names the outputs, and keeps only these
precision: fp32  # or fp16, bf16, int8, fp8, or a list of them
