# Convert with: pth2trt run encoder.yaml
model:  # paths are relative to this file
  factory: transformers:WhisperForConditionalGeneration.from_pretrained
  args: [openai/whisper-tiny]
  kwargs: {dtype: float32}
  module: model.encoder

inputs:  # a name in a shape is a dynamic size; `range: [low, high]` bounds the probes
  input_features: {shape: [batch, 80, 3000], range: [-0.74, 1.3]}

dims:  # the engine is checked from min to max, and tuned for opt; `step: 32` allows every 32nd size
  batch: {min: 1, opt: 2, max: 8}

# outputs: [last_hidden_state]  # names the outputs, and keeps only these
precision: fp32  # or fp16, bf16, int8, fp8, or a list of them
