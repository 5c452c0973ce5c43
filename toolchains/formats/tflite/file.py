"""Loads a model as LiteRT's generated objects, which can be edited, and saves it again."""

import copy
import io
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from numpy.typing import NDArray

from toolchains.formats.tflite import reader, versions
from toolchains.formats.tflite.schema import OPERATORS, TYPES

OP_NAMES, _TYPE_NAMES = dict(enumerate(OPERATORS)), dict(enumerate(TYPES))
_LARGEST_OLD_CODE = 127


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: Any) -> Any:
        if self.data is not None:  # The schema asks for this alignment, and Python's generated code ignores it.
            builder.Prep(16, len(self.data))
        return super().Pack(builder)


def load(path: str) -> Any:
    return parse(Path(path).read_bytes())


def parse(data: bytes) -> Any:
    """Gives a `ModelT` that old and new readers will understand alike once it is saved."""
    model = schema.ModelT.InitFromPackedBuf(bytearray(data), 0)
    for buffer in model.buffers:
        # Weights may lie after the flatbuffer, where runtimes before 2.14 do not look.
        if buffer.offset > 1:
            buffer.data = np.frombuffer(data, np.uint8, buffer.size, buffer.offset)
        buffer.offset = buffer.size = 0
    for code in model.operatorCodes:
        # Runtimes before 2.4 know only the deprecated field, and some tools only the other.
        code.builtinCode = max(code.builtinCode, code.deprecatedBuiltinCode)
        code.deprecatedBuiltinCode = min(code.builtinCode, _LARGEST_OLD_CODE)
    for subgraph in model.subgraphs:
        subgraph.operators = subgraph.operators or []
        for holder in (subgraph, *subgraph.operators):
            holder.inputs, holder.outputs = _indices(holder.inputs), _indices(holder.outputs)
    return model


def _indices(vector: Any) -> list[int]:
    return [] if vector is None else [int(index) for index in vector]


def save(model: Any, path: str) -> None:
    Path(path).write_bytes(pack(model))


def pack(model: Any) -> bytes:
    _drop_unused_codes(model)
    for index, buffer in enumerate(model.buffers):
        model.buffers[index] = _AlignedBuffer()
        if buffer.data is not None and len(buffer.data):
            model.buffers[index].data = np.asarray(buffer.data, np.uint8)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=reader.MARK)
    return bytes(builder.Output())


def keep_attachments(original: bytes, path: str) -> None:
    """Copies the zip archive at the end of the original, which holds labels and the like, to the file at `path`."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(original)) as old:
        members = [(member, old.read(member)) for member in old.infolist()]
        with zipfile.ZipFile(path, "a") as new:
            for member, content in members:
                new.writestr(member, content)


def raise_versions(model: Any) -> None:
    """Raises each operator code to the highest version that any of the nodes that share it needs."""
    graph = reader.read(pack(model))
    for operator, node in zip(every_operator(model), (*graph.nodes, *graph.inner), strict=True):
        code = model.operatorCodes[operator.opcodeIndex]
        code.version = max(code.version, versions.least(node))


def _drop_unused_codes(model: Any) -> None:
    # A runtime refuses a file that lists a code it lacks, used or not.
    used = sorted({operator.opcodeIndex for operator in every_operator(model)})
    model.operatorCodes = [model.operatorCodes[index] for index in used]
    for operator in every_operator(model):
        operator.opcodeIndex = used.index(operator.opcodeIndex)


def every_operator(model: Any) -> list[Any]:
    return [operator for subgraph in model.subgraphs for operator in subgraph.operators]


def operators(model: Any, *names: str) -> list[Any]:
    """Gives the main graph's operators of those kinds."""
    return [operator for operator in model.subgraphs[0].operators if op_name(model, operator) in names]


def op_name(model: Any, operator: Any) -> str:
    return OP_NAMES.get(model.operatorCodes[operator.opcodeIndex].builtinCode, "unknown")


def set_code(code: Any, name: str) -> None:
    code.builtinCode = getattr(schema.BuiltinOperator, name)
    code.deprecatedBuiltinCode = min(code.builtinCode, _LARGEST_OLD_CODE)


def code_index(model: Any, name: str) -> int:
    """Gives the index of that operator's code, and adds the code if the model lacks it."""
    names = [OP_NAMES.get(code.builtinCode) for code in model.operatorCodes]
    if name not in names:
        model.operatorCodes.append(schema.OperatorCodeT())
        set_code(model.operatorCodes[-1], name)
    return [*names, name].index(name)


def name_of(tensor: Any) -> str:
    return str((tensor.name or b"").decode(errors="replace"))


def type_of(tensor: Any) -> str:
    return _TYPE_NAMES[tensor.type]


def shape_of(tensor: Any) -> list[int]:
    return _indices(tensor.shape)


def scales_of(tensor: Any) -> list[float]:
    scales = tensor.quantization.scale if tensor.quantization else None
    return [] if scales is None else [float(scale) for scale in scales]


def values_of(model: Any, tensor: Any) -> NDArray[Any] | None:
    """Gives a constant's values as a flat array, or None if the tensor is no constant."""
    data = model.buffers[tensor.buffer].data
    return None if data is None or not len(data) else np.asarray(data, np.uint8).view(type_of(tensor))


def constant_at(model: Any, index: int) -> NDArray[Any] | None:
    """Gives the values of a tensor of the main graph. The index of an input that was left out is -1."""
    return values_of(model, model.subgraphs[0].tensors[index]) if index >= 0 else None


def set_values(model: Any, tensor: Any, values: NDArray[Any]) -> None:
    """Stores the values in a new buffer, since tensors may share the old one."""
    model.buffers.append(schema.BufferT(data=np.ascontiguousarray(values).reshape(-1).view(np.uint8)))
    tensor.buffer = len(model.buffers) - 1
    tensor.type = getattr(schema.TensorType, values.dtype.name.upper())


def add_tensor(model: Any, like: int, values: NDArray[Any] | None = None) -> int:
    """Adds a copy of a tensor to the main graph. It is a constant with these values, or else is to be computed."""
    main = model.subgraphs[0]
    main.tensors.append(tensor := copy.copy(main.tensors[like]))
    tensor.buffer = 0
    if values is not None:
        set_values(model, tensor, values)
    return len(main.tensors) - 1


def new_operator(model: Any, name: str, inputs: list[int], output: int) -> Any:
    """Makes an operator, which the caller must insert into the graph."""
    return schema.OperatorT(opcodeIndex=code_index(model, name), inputs=inputs, outputs=[output])


def drop_unused_tensors(model: Any) -> None:
    """Removes the main graph's unused tensors and their data. This renumbers the rest."""
    main = model.subgraphs[0]
    holders = (main, *main.operators)
    extra = [operator for operator in main.operators if operator.intermediates is not None]
    used = {index for holder in holders for index in (*holder.inputs, *holder.outputs) if index >= 0}
    used |= {int(index) for operator in extra for index in operator.intermediates}
    renumbered = {old: new for new, old in enumerate(sorted(used))} | {-1: -1}
    main.tensors = [main.tensors[index] for index in sorted(used)]
    for holder in holders:
        holder.inputs = [renumbered[index] for index in holder.inputs]
        holder.outputs = [renumbered[index] for index in holder.outputs]
    for operator in extra:
        operator.intermediates = [renumbered[int(index)] for index in operator.intermediates]
    for entry in signature_entries(model):
        entry.tensorIndex = renumbered[entry.tensorIndex]
    needed = {tensor.buffer for subgraph in model.subgraphs for tensor in subgraph.tensors}
    needed |= {each.buffer for each in model.metadata or ()} | set(_indices(model.metadataBuffer))
    for index in set(range(len(model.buffers))) - needed:
        model.buffers[index].data = None


def signature_entries(model: Any) -> list[Any]:
    """Gives every entry of a signature that names a tensor of the main graph."""
    signatures = [each for each in model.signatureDefs or () if each.subgraphIndex == 0]
    return [entry for each in signatures for entry in (*(each.inputs or ()), *(each.outputs or ()))]
