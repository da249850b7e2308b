"""PyTorch checkpoints to checked TensorRT engines."""
