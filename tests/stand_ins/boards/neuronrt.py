"""Stands in for neuronrt, by running the TFLite model that RUN names. With PADDED, rows are multiples of 16 bytes."""

import argparse
import os
import sys
from pathlib import Path

version = os.environ.get("VERSION", "8.2.16")
if sys.argv[1:] == ["-v"]:
    print(f"Version: {version}")
    sys.exit()

import numpy as np  # noqa: E402
from ai_edge_litert.interpreter import Interpreter  # noqa: E402

parser = argparse.ArgumentParser()
parser.add_argument("-m", choices=["hw"], required=True)
parser.add_argument("-a", type=Path, required=True)
parser.add_argument("-c", type=int, default=1)
parser.add_argument("-i", action="append")
parser.add_argument("-o", action="append")
flags = parser.parse_args()
assert flags.a.stat().st_size
print("INFO: dlopen libneuronusdk_runtime.mtk.so")
if version != "8.2.16":
    sys.exit("ERROR: Inference fail")

row_bytes = 16 if os.environ.get("PADDED") else 1
interpreter = Interpreter(os.environ["RUN"])
interpreter.allocate_tensors()
for tensor, path in zip(interpreter.get_input_details(), flags.i, strict=True):
    *rows, length = tensor["shape"]
    values = np.fromfile(path, tensor["dtype"]).reshape(*rows, -1)
    assert values.shape[-1] == length + -length % row_bytes
    interpreter.set_tensor(tensor["index"], values[..., :length])
interpreter.invoke()
for tensor, path in zip(interpreter.get_output_details(), flags.o, strict=True):
    values = interpreter.get_tensor(tensor["index"])
    np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % row_bytes)], constant_values=99).tofile(path)
print(f"Inference repeats for {flags.c} times.\nTotal inference time = {25 * flags.c} ms")
