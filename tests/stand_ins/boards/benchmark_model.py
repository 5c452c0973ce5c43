"""Stands in for benchmark_model: takes its flags, runs the model in LiteRT, and prints the file that REPLAY names.

RUN names a model to run in the place of a compiled one. FAULT may be "wrong", "old" (saves no outputs) or "fails".
"""

import os
import sys
from pathlib import Path

flags = dict(word.removeprefix("--").split("=", 1) for word in sys.argv[1:])
fault = os.environ.get("FAULT")
assert Path(flags["graph"]).read_bytes()[4:8] == b"TFL3"
print(f"INFO: Graph: [{flags['graph']}]")
if "REPLAY" in os.environ:
    print(Path(os.environ["REPLAY"]).read_text().rstrip())
if fault == "fails":
    sys.exit(1)
print("INFO: Inference timings in us: Init: 9120, First inference: 4000, Warmup (avg): 3900, Inference (avg): 3800")

if fault != "old":
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(os.environ.get("RUN", flags["graph"]))
    interpreter.allocate_tensors()
    files = dict(each.split(":") for each in flags["input_layer_value_files"].split(","))
    given = flags["input_layer"].split(","), flags["input_layer_shape"].split(":")
    for tensor, name, shape in zip(interpreter.get_input_details(), *given, strict=True):
        values = np.fromfile(files[name], tensor["dtype"]).reshape(list(map(int, shape.split(","))))
        interpreter.set_tensor(tensor["index"], values)
    interpreter.invoke()
    data = b"".join(interpreter.get_tensor(each["index"]).tobytes() for each in interpreter.get_output_details())
    Path(flags["output_filepath"]).write_bytes(data[1:] + data[:1] if fault == "wrong" else data)
