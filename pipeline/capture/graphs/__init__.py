"""From exported programs to one ONNX graph."""
