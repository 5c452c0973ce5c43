"""Reads, edits and runs ONNX models."""

from toolchains.formats import Format

FORMAT = Format(
    name="onnx",
    title="ONNX",
    suffix=".onnx",
    magic=(0, b"\x08"),
    magic_shows="an ONNX model or another protobuf file",
    layout="nchw",
    magic_is_optional=True,  # Protobuf allows its fields in any order.
    scales_mark=b"QuantizeLinear",
)
