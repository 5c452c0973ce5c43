"""Two things that a quantized model owes the program that feeds it: raw bytes stay raw, and a state keeps one scale."""

from collections.abc import Iterator
from typing import Any

from ai_edge_litert import schema_py_generated as schema

from toolchains.formats.tflite import edges, file
from toolchains.formats.tflite.conditioning import Ranges
from toolchains.formats.tflite.graph import MOVES
from toolchains.states import possible_states, shared_range

_BYTE_RANGES = {"uint8": (0.0, 255.0), "int8": (-128.0, 127.0)}


def _moved_from(model: Any, index: int) -> list[int]:
    """Gives the tensor, and those from which its values were only moved, back to the one that first held them."""
    maker = next((each for each in file.operators(model, *MOVES) if index in each.outputs), None)
    if not maker:
        return [index]
    return [index, *_moved_from(model, maker.inputs[file.op_name(model, maker) == "SPLIT"])]


def _byte_casts(model: Any) -> Iterator[tuple[Any, list[int]]]:
    """Finds each CAST of an input of bytes to float, with the tensors that lead to it."""
    main = model.subgraphs[0]
    for cast in file.operators(model, "CAST"):
        given, result = (main.tensors[side[0]] for side in (cast.inputs, cast.outputs))
        path = _moved_from(model, cast.inputs[0])
        if file.type_of(given) in _BYTE_RANGES and file.type_of(result) == "float32" and path[-1] in main.inputs:
            yield cast, path


def byte_ranges(model: Any, calibrated: Ranges) -> Ranges:
    """With these ranges, a step of the result is one of the bytes. A mask of a few values keeps its finer steps."""
    tensors, found = model.subgraphs[0].tensors, {}
    for cast, path in _byte_casts(model):
        low, high = calibrated.get(cast.outputs[0], (0, 255))
        if high - low > 127:
            found[cast.outputs[0]] = _BYTE_RANGES[file.type_of(tensors[path[0]])]
    return found


def read_bytes_directly(model: Any) -> list[str]:
    """In the quantized model, such an input gets a scale of 1. Its way through float32 is then not needed."""
    main, lines = model.subgraphs[0], []
    for cast, path in list(_byte_casts(model)):
        readers = [each for each in main.operators if cast.outputs[0] in each.inputs]
        if cast.outputs[0] in main.outputs or any(file.op_name(model, each) != "QUANTIZE" for each in readers):
            continue
        for index in path:
            main.tensors[index].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[0])
        given = cast.inputs[0]
        if any(file.type_of(main.tensors[each.outputs[0]]) == "int16" for each in readers):
            given = file.add_tensor(model, given)  # Runtimes have no cast from uint8 to int16.
            offset = -128 * (file.type_of(main.tensors[given]) == "uint8")
            main.tensors[given].type = schema.TensorType.INT8
            main.tensors[given].quantization = schema.QuantizationParametersT(scale=[1.0], zeroPoint=[offset])
            main.operators.insert(main.operators.index(cast), file.new_operator(model, "QUANTIZE", cast.inputs, given))
        for reader in readers:
            reader.inputs = [given]
        main.operators.remove(cast)
        lines.append(f'gave "{file.name_of(main.tensors[path[-1]])}" a scale of 1, in place of its cast to float')
    file.drop_unused_tensors(model)
    return lines


def join_state_ranges(model: Any, ranges: Ranges) -> list[tuple[int, int]]:
    """Gives each state's input and output the range of both. Returns their places among the inputs and outputs."""
    main, states = model.subgraphs[0], []
    sides = ([(name, file.shape_of(main.tensors[index])) for name, index in side] for side in edges.edges_of(model))
    for places in possible_states(*sides):
        pair = main.inputs[places[0]], main.outputs[places[1]]
        if not all(index in ranges for index in pair):
            continue
        if span := shared_range(file.name_of(main.tensors[pair[0]]), ranges[pair[0]], ranges[pair[1]]):
            for index in ranges.keys() & {pair[0], *_moved_from(model, pair[1])}:  # The state may be cut from more.
                ranges[index] = min(span[0], ranges[index][0]), max(span[1], ranges[index][1])
            states.append(places)
    return states


def give_states_one_scale(model: Any, states: list[tuple[int, int]]) -> list[str]:
    """Some operators fix their result's scale, so an output may still need a QUANTIZE to match its input."""
    main, lines = model.subgraphs[0], []
    for first, second in states:
        given, result = main.tensors[main.inputs[first]], main.tensors[main.outputs[second]]
        if not (file.scales_of(given) and file.scales_of(result)):
            continue
        steps = [(each.type, file.scales_of(each), list(each.quantization.zeroPoint)) for each in (given, result)]
        if steps[0] != steps[1]:
            matched = file.add_tensor(model, main.outputs[second])
            main.tensors[matched].type, main.tensors[matched].quantization = given.type, given.quantization
            main.operators.append(file.new_operator(model, "QUANTIZE", [main.outputs[second]], matched))
            main.outputs[second] = matched
        lines.append(f'gave the state "{file.name_of(given)}" and "{file.name_of(result)}" one scale')
    return lines
