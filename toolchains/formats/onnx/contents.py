"""What `modelmake inspect` and the report show of an ONNX model."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import onnx

from toolchains.formats import Description, Operation, OperatorCount
from toolchains.formats.onnx import casts, graph
from toolchains.formats.onnx.data_dependent import find_cut

_SHAPING_BYTES = 1024
"""A larger constant decides no shape."""

# From ONNX Runtime's compatibility table: the first release that reads each opset, and each IR version.
_BY_OPSET = {8: "0.1", 9: "0.3", 10: "0.4", 11: "1.0", 12: "1.3", 13: "1.6", 14: "1.8", 15: "1.9", 16: "1.11"}
_BY_OPSET |= {17: "1.12", 18: "1.14", 19: "1.15", 20: "1.17", 21: "1.18"}
_BY_IR = {3: "0.1", 5: "0.4", 6: "1.0", 7: "1.3", 8: "1.9", 9: "1.15", 10: "1.18"}


read = graph.load


def describe(model: onnx.ModelProto, path: str, compiled: bool) -> Description:
    opsets = {each.domain or "ai.onnx": each.version for each in model.opset_import}
    counts = Counter((node.domain or "ai.onnx", node.op_type) for node in graph.nodes(model))
    operators = [
        OperatorCount(op=op if domain == "ai.onnx" else f"{domain}.{op}", version=_version(domain, op, opsets), count=n)
        for (domain, op), n in counts.most_common()
    ]
    # Protobuf gives bytes for a text that it cannot decode.
    if not all(isinstance(each.name, str) for each in (*graph.real_inputs(model), *model.graph.output)):
        raise ValueError("a name is not UTF-8")
    if not all(isinstance(each["op"], str) for each in operators):
        raise ValueError("an operator's name is not UTF-8")
    missing = [each for each in graph.external_files(model) if not (Path(path).parent / each).is_file()]
    return Description(
        None if compiled else graph.precision(model),
        inputs=[casts.describe(model, value) for value in graph.real_inputs(model)],
        outputs=[casts.describe(model, value) for value in model.graph.output],
        operators=operators,
        versions={"opset": opsets.get("ai.onnx"), "ir_version": model.ir_version},
        oldest_runtime=None if compiled else _oldest_runtime(opsets.get("ai.onnx", 0), model.ir_version),
        warnings=[
            *(
                f"its weights are in {each}, which is missing\nFix: copy that file along with the model"
                for each in missing
            ),
            *_data_dependent(model),
        ],
    )


def _data_dependent(model: onnx.ModelProto) -> Iterator[str]:
    with suppress(Exception):  # The shapes of a damaged model cannot be inferred.
        if cut := find_cut(model):
            line = f"outputs = {json.dumps(cut['outputs'], ensure_ascii=False)} in [export]"
            yield (
                f"the result of its {cut['op']} has another size for each input, which no NPU takes\n"
                f"Fix: {line if cut['outputs'] else 'export it without that'}, and do the rest in your application"
            )


def _version(domain: str, op: str, opsets: dict[str, int]) -> int | None:
    """Gives the opset in which the operator last changed."""
    try:
        return onnx.defs.get_schema(op, opsets[domain], "" if domain == "ai.onnx" else domain).since_version
    except (KeyError, TypeError, onnx.defs.SchemaError):
        return opsets.get(domain)


def _oldest_runtime(opset: int, ir_version: int) -> str | None:
    """Gives None for a model that is newer than the tables."""
    needs = [
        next((release for highest, release in table.items() if wanted <= highest), None)
        for table, wanted in ((_BY_OPSET, opset), (_BY_IR, ir_version))
    ]
    return None if None in needs else max(map(str, needs), key=lambda release: list(map(int, release.split("."))))


def outline(model: onnx.ModelProto) -> Iterator[Operation]:
    """Empties the model's weights, so that inferring its shapes does not copy them."""
    if not model.graph.node:
        return
    for weights in model.graph.initializer:
        if len(weights.raw_data) > _SHAPING_BYTES:
            weights.ClearField("raw_data")
    with suppress(Exception):  # The picture can do without shapes.
        model = onnx.shape_inference.infer_shapes(model)
    main = model.graph
    types = {each.name: each.type.tensor_type for each in (*main.value_info, *main.input, *main.output)}
    uncast: dict[str, str] = {}

    def operation(op: str, name: str, reads: Sequence[str], results: tuple[str, ...]) -> Operation:
        dims = types[results[0]].shape.dim if results and results[0] in types else ()
        shape = tuple(each.dim_value or "?" for each in dims)
        return Operation(op, name, shape, "", [uncast.get(each, each) for each in reads], results, results)

    for each in graph.real_inputs(model):
        yield operation("input", each.name, (), (each.name,))
    for index, node in enumerate(main.node):
        written = tuple(filter(None, node.output))
        if node.op_type not in casts.CASTS:
            yield operation(node.op_type, node.name or "".join(written[:1]), node.input, written)._replace(number=index)
        elif node.input:  # A cast is drawn as part of the operator that it serves.
            uncast |= dict.fromkeys(written, uncast.get(node.input[0], node.input[0]))
    for each in main.output:
        yield operation("output", each.name, [each.name], (each.name,))._replace(writes=())
