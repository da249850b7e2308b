"""Pooling, resampling and sliding windows in basic ONNX operators, right at any size.

Both exporters' lowerings and the graph rules build from these, each through an `Emitter` of its own. Axes count from
the end, so leading axes may be of any number. Every form is linear in the size of its operator's input and output.
"""
