# Convert with: pth2trt run unet.yaml
model:  # paths are relative to this file
  factory: pipe.py:make
  module: unet
  call: {return_dict: false}
  # weights: best.pth  # unless the factory loads its own

inputs:  # a name in a shape is a dynamic size; `range: [low, high]` bounds the probes
  sample: {shape: [batch, 4, 16, 16], range: [-38.0, 41.0]}
  timestep: {shape: [], dtype: int64, range: [1, 667]}
  encoder_hidden_states: {shape: [batch, 77, 32], range: [-3.1, 3.1]}

dims:  # the engine is checked from min to max, and tuned for opt; `step: 32` allows every 32nd size
  batch: {min: 1, opt: 2, max: 8}

# outputs: [output]  # names the outputs, and keeps only these
precision: fp32  # or fp16, bf16, int8, fp8, or a list of them
