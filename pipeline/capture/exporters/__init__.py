"""The routes to ONNX: torch.export, TorchScript, and files that are ONNX already."""
