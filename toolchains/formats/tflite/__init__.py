"""Reads, repairs, rewrites and runs TFLite models."""

from toolchains.formats import Format

FORMAT = Format(
    name="tflite", title="TFLite", suffix=".tflite", magic=(4, b"TFL3"), magic_shows="a TFLite model", layout="nhwc"
)
