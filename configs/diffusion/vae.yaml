# Convert with: pth2trt run vae.yaml
model:  # paths are relative to this file
  factory: pipe.py:make
  module: vae
  method: decode
  call: {return_dict: false}
  # weights: best.pth  # unless the factory loads its own

inputs:  # a name in a shape is a dynamic size; `range: [low, high]` bounds the probes
  z: {shape: [batch, 4, 16, 16], range: [-210.0, 220.0]}

dims:  # the engine is checked from min to max, and tuned for opt; `step: 32` allows every 32nd size
  batch: {min: 1, opt: 1, max: 8}

# outputs: [output]  # names the outputs, and keeps only these
precision: fp32  # or fp16, bf16, int8, fp8, or a list of them
