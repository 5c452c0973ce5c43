"""Reads and normalizes ONNX models."""
