# Most sections state something, since an output folder records each of them.
model:
  factory: net.py:Net
  kwargs: {width: 32}
  call: {gain: 1e-1}
inputs:
  image: {shape: batch x 3 x height x 8, range: [0, 1]}
dims:
  batch: [1, 2, 4]
  height: {min: 8, opt: 16, max: 32, step: 8}
outputs: [scores, label]
data: {factory: net.py:batches, args: 8}
precision: fp32, half, INT8
export: {opset: 19}
fix: {disable: [resize-taps, grid-sample-taps]}
build: {backend: tensorrt-rtx, optimization_level: 1}
calibration: {samples: 16, method: max, target: {error: 0.1}}
verify:
  probes: 2
  tolerance: {int8: {error: 0.5}}
