"""Exports an ONNX file."""

from toolchains.driver import Driver
from toolchains.steps.onnx import ENVIRONMENT
from toolchains.steps.onnx_export import OnnxOptions, describe, export

DRIVER = Driver(OnnxOptions, (ENVIRONMENT,), {"export": export}, suffixes=(".onnx",), describe=describe)
