"""Exporting a policy as an ONNX model for Unity."""
