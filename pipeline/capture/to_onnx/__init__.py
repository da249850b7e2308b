"""Translates an exported program to ONNX, and gives the graph its inputs and outputs."""
