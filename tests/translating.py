"""Translates ONNX models within the test's own process, and runs both sides."""

import numpy as np
import onnxruntime
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from toolchains.drivers.onnx_to_tflite.translation.network import translate
from toolchains.formats.onnx import recurrence
from toolchains.formats.tflite import file, writer
from toolchains.formats.tflite.simplifying.passes import simplified


def converted(model, orders=()):
    """It unrolls the model's recurrent layers in place."""
    recurrence.unroll(model)
    return simplified(translate(model, dict(orders)))


def kinds(graph):
    return [node.op for node in graph.nodes]


def run_graph(graph, *inputs):
    interpreter = Interpreter(
        model_content=file.pack(writer.create(graph)),
        experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    )
    interpreter.allocate_tensors()
    for tensor, values in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(tensor["index"], np.asarray(values))
    interpreter.invoke()
    return [interpreter.get_tensor(each["index"]) for each in interpreter.get_output_details()]


def run_source(model, *inputs):
    """ONNX Runtime's own fusions are off, since some change the results."""
    settings = onnxruntime.SessionOptions()
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return session.run(None, {each.name: values for each, values in zip(session.get_inputs(), inputs, strict=True)})


def assert_close(found, wanted, share=1e-4, **more):
    for got, want in zip(found, wanted, strict=True):
        room = share * np.abs(want[np.isfinite(want)].astype(float)).max(initial=1e-3)
        np.testing.assert_allclose(got, want, rtol=0, atol=room, strict=True, **more)
