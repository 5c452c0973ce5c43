import re
import tracemalloc

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as generated

from buildsys.commands import inspect
from tests.project import EXAMPLE
from tests.random_graphs import Case
from toolchains.errors import Mistake
from toolchains.formats.tflite import flatbuffer, macs, reader, schema


def names(enum):
    return [name for name, _ in sorted((each for each in vars(enum).items() if each[0][0] != "_"), key=lambda e: e[1])]


def test_the_names_of_operators_and_types_are_litert_s():
    assert list(schema.OPERATORS) == names(generated.BuiltinOperator)
    assert list(schema.TYPES) == [name.lower() for name in names(generated.TensorType)]


@pytest.mark.parametrize("op", schema.OPTIONS)
def test_options_are_read_as_litert_wrote_them(op):
    layout = schema.OPTIONS[op]
    assert getattr(generated.BuiltinOptions, f"{layout.name}Options") == layout.number
    for slot, field in enumerate(layout.fields):
        if field:
            options, builder = getattr(generated, f"{layout.name}OptionsT")(), flatbuffers.Builder()
            attribute = re.sub(r"_(.)", lambda found: found[1].upper(), field.name)
            assert getattr(options, attribute) == field.default
            setattr(options, attribute, value := True if field.format == "?" else 7)
            builder.Finish(options.Pack(builder))
            assert flatbuffer.root(memoryview(builder.Output())).number(slot, field.format) == value


def test_multiply_accumulates_are_counted_for_each_weight_and_position():
    for seed in range(10):
        model = Case(seed)
        node = next(each for each in model.finish(model.groups()).graph().nodes if each.op == "CONV_2D")
        assert macs.count(node) == node.input(1).size * node.output.shape[1] * node.output.shape[2]


def test_yolov8n_has_the_work_that_its_makers_state(shared):
    graph = reader.view(str(shared / "models/yolov8n_full_integer_quant_224.tflite"))
    gigaflops_at_640 = 2 * sum(map(macs.count, graph.nodes)) * (640 / 224) ** 2 / 1e9
    assert round(gigaflops_at_640, 1) == 8.7


def varied():
    model = Case(1)
    kinds = "pack split strided_slice groups depthwise dense_as_conv requantize matmul nearest_flags constants bias"
    for kind in kinds.split():
        model.finish(getattr(model, kind)())
    return model.packed()


def inspected(path, data, target):
    """Whether it was refused, as it may be only with a Mistake."""
    path.write_bytes(data)
    try:
        inspect.run(str(path), target, as_json=len(data) % 2)
    except Mistake as mistake:
        assert "\nFix: " in str(mistake)
        return True
    return False


def test_a_model_that_is_cut_short_anywhere_is_refused(tmp_path):
    for data in (varied(), (EXAMPLE / "digits.onnx").read_bytes()):
        # The last bytes of a flatbuffer may be padding.
        cuts = [*range(20), *np.random.default_rng(0).integers(0, len(data) - 16, 60)]
        assert all(inspected(tmp_path / "m", data[:cut], "voxl2-nnapi") for cut in cuts)


@pytest.mark.parametrize("target", ["voxl2-nnapi", "voxl2-gpu", "imx8mp", "genio-1200-online"])
def test_flipped_bytes_give_a_report_or_a_clear_error_in_little_memory(tmp_path, target):
    data, random, refused = varied(), np.random.default_rng(len(target)), 0
    inspected(tmp_path / "m", data, target)  # so that imports are not counted
    tracemalloc.start()
    for _ in range(25):
        damaged = bytearray(data)
        for place in random.integers(8, len(data), random.integers(1, 4)):
            damaged[place] ^= random.choice([1, 0x40, 0x80, 0xFF])
        refused += inspected(tmp_path / "m", damaged, target)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < refused < 25
    assert peak < 20e6


def test_flipped_bytes_in_an_onnx_model_give_a_report_or_a_clear_error(tmp_path):
    data, random = (EXAMPLE / "digits.onnx").read_bytes(), np.random.default_rng(0)
    outcomes = set()
    for place in (*random.integers(1, 700, 60), *random.integers(-120, 0, 60)):  # where the weights are not
        damaged = bytearray(data)
        damaged[place] ^= random.choice([1, 0x80])
        outcomes.add(inspected(tmp_path / "m.onnx", damaged, "cpu"))
    assert outcomes == {False, True}


def test_a_file_whose_tensors_all_share_one_long_vector_is_refused_before_it_fills_memory():
    builder = flatbuffers.Builder()
    name = builder.CreateString("n" * 20_000)
    generated.TensorStart(builder)
    generated.TensorAddName(builder, name)
    tensor = generated.TensorEnd(builder)

    def vector(items):
        builder.StartVector(4, len(items), 4)
        for each in items:
            builder.PrependUOffsetTRelative(each)
        return builder.EndVector()

    tensors = vector([tensor] * 5000)
    generated.SubGraphStart(builder)
    generated.SubGraphAddTensors(builder, tensors)
    subgraphs = vector([generated.SubGraphEnd(builder)])
    generated.ModelStart(builder)
    generated.ModelAddVersion(builder, 3)
    generated.ModelAddSubgraphs(builder, subgraphs)
    builder.Finish(generated.ModelEnd(builder), b"TFL3")
    with pytest.raises(flatbuffer.Damaged, match="overlap"):
        reader.read(builder.Output())
