import numpy as np
import pytest

from tests.boards import judge
from tests.models import TfliteModel, noise
from tests.random_graphs import Case
from toolchains.errors import Mistake
from toolchains.formats.tflite import loading, reader, schema
from toolchains.formats.tflite.graph import Node, Tensor
from toolchains.placement.predict import partitions, predict
from toolchains.placement.rules import Judge, parse_condition, rule_tables
from toolchains.targets.accelerator import Rule, rule_set
from toolchains.vendor import data_files

SHAPE = (1, 4, 4, 4)
INT8 = {"dtype": "int8", "scale": 0.1, "zero_point": 1}


@pytest.mark.parametrize("name", data_files("rules"))
def test_every_built_in_rule_is_valid_has_a_source_and_can_judge_any_operator(name):
    for table in rule_tables(rule_set(name)).values():
        assert Rule.model_validate(table).source
    for dtype, scales in (("float32", ()), ("int8", (0.5,)), ("uint8", (0.5,)), ("int32", ())):
        tensor = Tensor("t", SHAPE, dtype, scales, (0,) * len(scales))
        for runtime, level in (("2.2", 27), ("2.8", 29), ("2.14", 1000007)):
            one = Judge(runtime, {"level": level}, [rule_set(name)])
            for op in schema.OPERATORS:
                assert all(each.reason and each.fix for each in one.objections(Node(op, (tensor,) * 3, (tensor,))))


def single(op, *more, options=None, shape=SHAPE, given=INT8, result=None):
    model = TfliteModel()
    inputs = [model.input(shape, **given), *map(model.constant, more)]
    model.op(op, inputs, shape, options, "y", **(given if result is None else result))
    return model.graph()


HALF_PIXEL = ("ResizeNearestNeighborOptions", {"halfPixelCenters": True})
PACK = ("PackOptions", {"valuesCount": 1})


@pytest.mark.parametrize(
    ("target", "graph", "reason"),
    [
        (judge("voxl2-nnapi"), single("PACK", options=PACK), "Android sdk version less than 30"),
        (judge("voxl2-nnapi", level=30), single("PACK", options=PACK), None),
        (judge("voxl2-nnapi", "2.5", level=30), single("PACK", options=PACK), "Unsupported operation type."),
        (
            judge("voxl2-nnapi"),
            single("RESIZE_NEAREST_NEIGHBOR", [4, 4], options=HALF_PIXEL),
            "NNAPI does not support half_pixel_centers == true.",
        ),
        (judge("voxl2-nnapi"), single("QUANTIZE", given={}, result=INT8), "Output should be kTfLiteUInt8."),
        (judge("voxl2-nnapi"), single("QUANTIZE", given={}, result=INT8 | {"dtype": "uint8"}), None),
        (judge("voxl2-nnapi"), single("DEQUANTIZE", given=INT8 | {"zero_point": 0}, result={}), None),
        (judge("voxl2-nnapi"), single("LOGISTIC"), None),
        (judge("voxl2-legacy"), single("LOGISTIC"), "OP Version different from 1"),
        (
            judge("voxl2-nnapi"),
            single("SUM", [3]),
            "OP Version different from 1; NNAPI only supports floating point input.",
        ),
        (judge("voxl2-nnapi"), single("RESIZE_BILINEAR", [4, 4]), None),
        (judge("imx8mp-nnapi"), single("RESIZE_BILINEAR", [4, 4]), "Operator refused due performance reasons."),
        (judge("imx8mp-nnapi", "2.8"), single("RESIZE_BILINEAR", [4, 4]), None),
        (judge("imx8mp"), single("TILE", [1, 1, 1, 1]), "Fallback unsupported op 69 to TfLite"),
        (judge("imx8mp"), single("TANH", given={"dtype": "int16", "scale": 0.1}), "Int16 output is not supported"),
        (judge("imx8mp"), single("RELU", shape=(1, 70000)), "vx-delegate doesn't support tensor height/width > 65535"),
        (judge("voxl2-gpu"), single("GATHER", [0]), "Not supported op GATHER"),
        (
            judge("voxl2-gpu"),
            single("RELU", shape=(1, *SHAPE)),
            "OP is supported, but tensor type/shape isn't compatible.",
        ),
        (judge("voxl2-gpu", "2.2"), single("LOGISTIC"), "Max version supported: 1. Requested version 2."),
        (judge("genio-520-online"), single("BATCH_MATMUL", noise(4, 4), given={}), "Unsupported operation type 126"),
        (judge("genio-700-online"), single("EXP", given={}), "MDLA 3.0 does not list it"),
        (judge("genio-720-online"), single("EXP", given={}), None),
    ],
)
def test_a_node_is_refused_in_the_delegate_s_words(target, graph, reason):
    assert [each["reason"] for each in predict(graph, target).placement["refusals"]] == [reason] * bool(reason)


def by_tflite_s_method(nodes, taken):
    """Each turn goes to the side of the first node that is ready, and lasts while that side has one."""
    left, found = list(nodes), []
    while left:
        side, turn = left[0] in taken, []
        for node in list(left):
            if (node in taken) == side and not any(each.output in node.inputs for each in left):
                left.remove(node)
                turn.append(node)
        found += [turn] * side
    return found


def test_partitions_are_those_of_tflite_on_random_graphs():
    for seed in range(200):
        random, tensors, nodes = np.random.default_rng(seed), [Tensor("x", (), "float32")], []
        for _ in range(12):
            inputs = tuple(tensors[index] for index in random.integers(max(0, len(tensors) - 4), len(tensors), 2))
            tensors.append(Tensor("t", (), "float32"))
            nodes.append(Node("ADD", inputs, (tensors[-1],)))
        taken = {node for node in nodes if random.random() < 0.6}
        assert partitions(nodes, taken) == by_tflite_s_method(nodes, taken)


def test_float_on_an_integer_npu_is_accepted_with_a_warning():
    graph = single("RELU", given={})
    assert predict(graph, judge("imx8mp")).placement["cpu_ops"] == 0
    assert "computes in integers" in predict(graph, judge("imx8mp")).warnings[0]
    assert predict(graph, judge("voxl2-gpu")).warnings == predict(single("RELU"), judge("imx8mp")).warnings == []


def test_a_dense_layer_with_a_scale_per_channel_is_an_error_only_where_the_runtime_gets_it_wrong():
    model = Case(1)
    graph = model.finish(model.dense(per_channel=True)).graph()
    old, new = (predict(graph, judge(name)).placement for name in ("voxl2-nnapi", "imx8mp"))
    assert (old["loads"], new["errors"]) == (True, [])
    assert "wrong numbers" in old["errors"][0]["reason"]


def test_a_dynamic_range_node_is_sent_to_the_float_model_only_if_int8_would_cure_it():
    model = TfliteModel()
    weights = model.constant(np.ones((1, 1, 1, 8), np.int8), scale=0.1)
    options = ("DepthwiseConv2DOptions", {"depthMultiplier": 2})
    model.op("DEPTHWISE_CONV_2D", [model.input(SHAPE), weights], (1, 4, 4, 8), options, "y")
    nnapi, gpu = (predict(model.graph(), judge(name)).placement["refusals"][0] for name in ("voxl2-nnapi", "voxl2-gpu"))
    assert (nnapi["reason"], "float model" in nnapi["fix"]) == ("OP Version higher than 3", True)
    assert "float model" not in gpu["fix"]


def test_a_built_in_rule_is_turned_off_by_its_name():
    target = judge("imx8mp-nnapi", rules={"bilinear": Rule(when="False").model_dump(exclude_unset=True)})
    assert predict(single("RESIZE_BILINEAR", [4, 4]), target).placement["refusals"] == []


def test_a_version_that_is_stored_too_low_does_not_hide_what_the_runtime_lacks():
    model = Case(0)
    graph = reader.read(model.finish(model.groups()).packed(versions=False))
    assert loading.oldest_runtime(graph) == "2.9"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("versoin > 2", 'Did you mean "version"'),
        ("data.__class__", "unknown name"),
        ("__import__('os')", "unknown name"),
        ("[each for each in inputs]", "cannot use"),
        (" ", "is empty"),
        ("version >", "is not an expression"),
    ],
)
def test_a_condition_has_a_closed_vocabulary(text, message):
    with pytest.raises(ValueError, match=message):
        parse_condition(text)


def test_a_rule_that_fails_on_a_node_is_named():
    target = judge("imx8mp", rules={"mine": {"when": "data.shape[9] > 1", "reason": "r"}})
    with pytest.raises(Mistake, match='the rule "mine" cannot be applied to node 0, a RELU'):
        predict(single("RELU"), target)
