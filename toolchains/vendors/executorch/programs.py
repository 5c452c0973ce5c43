"""Writes, describes, reads and runs the `torch.export` programs that pass between this vendor's actions."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # It defines the quantizing operators.
from torch.export import ExportedProgram
from torch.fx import Node
from torch.fx.traceback import NodeSource

from toolchains.errors import ToolFailure, brief
from toolchains.samples import stream
from toolchains.samples.stream import Array
from toolchains.steps.real_values import on_real_values

QUANTIZE = torch.ops.quantized_decomposed.quantize_per_tensor.default
DEQUANTIZE = torch.ops.quantized_decomposed.dequantize_per_tensor.default
DEQUANTIZE_CHANNELS = torch.ops.quantized_decomposed.dequantize_per_channel.default
LAYERS = ("conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "linear")
Run = Callable[[Sequence[Array]], list[Array]]
Tensors = Sequence[Mapping[str, Any]]


def op_of(node: Node) -> str:
    """Gives a name such as "conv2d", or "" for a node that calls no operator."""
    schema = getattr(node.target, "_schema", None)
    return str(schema.name.partition("::")[2]) if schema else ""


def is_cast(node: Node) -> bool:
    return op_of(node).startswith(("quantize_per_", "dequantize_per_"))


def origin(node: Node) -> Mapping[str, str]:
    """Gives the `op` and the `output` of the ONNX node that this one was made from, if that is known."""
    return dict(node.meta.get("custom", {}).get("onnx", {}))


def edges(graph: torch.fx.Graph) -> tuple[list[Node], list[Node]]:
    return list(graph.find_nodes(op="placeholder")), list(graph.output_node().args[0])


def examples(module: torch.fx.GraphModule) -> tuple[torch.Tensor, ...]:
    values = (node.meta["val"] for node in edges(module.graph)[0])
    return tuple(torch.zeros(each.shape, dtype=each.dtype) for each in values)


def described(node: Node) -> dict[str, Any]:
    return {"shape": list(node.meta["val"].shape), "dtype": str(node.meta["val"].dtype).removeprefix("torch.")}


def _edge(node: Node, cast: Node | None) -> dict[str, Any]:
    scale, zero_point = cast.args[1:3] if cast else (None, None)
    return described(node) | {"scale": scale, "zero_point": zero_point}


def save(program: ExportedProgram) -> dict[str, Any]:
    """Writes `result.pt2`, and describes it."""
    nodes = {node.name: node for node in program.graph.nodes}
    for node in nodes.values():
        for key in ("stack_trace", "from_node"):  # They hold paths and addresses of this host.
            node.meta.pop(key, None)
    program.example_inputs = None
    torch.export.save(program, "result.pt2")
    inputs, outputs = [nodes[name] for name in program.graph_signature.user_inputs], edges(program.graph)[1]
    return {
        "inputs": [_edge(node, next((one for one in node.users if one.target is DEQUANTIZE), None)) for node in inputs],
        "outputs": [_edge(node, node if node.target is QUANTIZE else None) for node in outputs],
        "precision": "int8" if any(map(is_cast, nodes.values())) else "fp32",
        "operators": sum(bool(op_of(node)) and not is_cast(node) for node in nodes.values()),
    }


def load(path: str) -> torch.fx.GraphModule:
    os.environ["TORCH_FORCE_WEIGHTS_ONLY_LOAD"] = "1"  # The file may come from a shared cache.
    # Each pass would copy every node's whole history, which nothing changes. That is most of a lowering's time.
    NodeSource.__deepcopy__ = lambda source, _: source
    torch.set_num_threads(1)  # Otherwise sums, and so scales, would depend on the host's cores.
    return torch.export.load(path).module(check_guards=False)


def load_to_run(path: str) -> torch.fx.GraphModule:
    """Dequantizes the weights once, and not for each sample."""
    module = load(path)
    for node in list(module.graph.nodes):
        if is_cast(node) and all(each.op == "get_attr" for each in node.all_input_nodes):
            given = torch.fx.map_arg(node.args, lambda each: attrgetter(each.target)(module))
            module.register_buffer(f"{node.name}_values", node.target(*given, **node.kwargs))
            node.op, node.target, node.args, node.kwargs = "get_attr", f"{node.name}_values", (), {}
    module.recompile()
    return module


def tensor(values: Array) -> torch.Tensor:
    """ExecuTorch misreads a tensor whose strides are not the plain ones, so this makes a copy that has them."""
    return torch.from_numpy(np.array(values, order="C"))


def runner(call: Callable[..., Sequence[torch.Tensor]], inputs: Tensors, outputs: Tensors) -> Run:
    """The function takes and gives real values, even if the model's edges are quantized."""

    def run(encoded: Sequence[Array]) -> list[Array]:
        with torch.no_grad():
            return [each.numpy() for each in call(*map(tensor, encoded))]

    return partial(on_real_values, run, inputs=inputs, outputs=outputs)


def run_samples(run: Run, outputs: Tensors, runtime: str) -> None:
    try:
        stream.write("outputs.bin", map(run, stream.read("samples.bin")), [{"name": each["name"]} for each in outputs])
    except (IndexError, RuntimeError) as error:
        raise ToolFailure(f"{runtime} cannot run the model on these samples: {brief(error)}") from None


def infer(inputs: Tensors, outputs: Tensors) -> None:
    run_samples(runner(load_to_run("model.pt2"), inputs, outputs), outputs, "PyTorch")
