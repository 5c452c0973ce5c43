"""From a model's file to the boxes of its picture."""

from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from buildsys.manifest.document import Manifest, Placement
from buildsys.report import graphs, layers, layout, placement
from tests import models


@st.composite
def wirings(draw):
    count = draw(st.integers(1, 30))
    return [sorted(draw(st.sets(st.integers(0, node - 1), max_size=3))) if node else [] for node in range(count)]


@settings(deadline=None, max_examples=60)
@given(wirings())
def test_boxes_lie_in_the_picture_below_what_they_read_and_never_overlap(sources):
    found = layout.arrange(sources)
    for (x, y), reads in zip(found.corners, sources, strict=True):
        assert 0 <= x <= found.width - layout.WIDTH and 0 <= y <= found.height - layout.HEIGHT
        assert all(found.corners[each][1] + layout.HEIGHT < y for each in reads)
    assert all(y != top or abs(x - left) > layout.WIDTH for (x, y), (left, top) in combinations(found.corners, 2))


def drawn(path, on_npu, *refusals):
    manifest = Manifest(format=1, recipe="a", target="cpu", passed=True, artifact=path.name)
    graph = graphs.Graphs().placed(path.parent, manifest)[1]
    causes = [{"reason": "why", "fix": "how"} | each for each in refusals]
    where = Placement(accelerator_ops=on_npu, cpu_ops=len(refusals), refusals=causes)
    return graph, placement.picture(graph, where)


def test_onnx_casts_are_left_out_and_a_refusal_that_names_no_node_is_counted(tmp_path):
    nodes = [
        ("QuantizeLinear", ["x", "scale"], "q"),
        ("DequantizeLinear", ["q", "scale"], "real"),
        ("Relu", ["real"], "r", {"name": "relu"}),
        ("Sin", ["r"], "y", {"name": "sine"}),
    ]
    models.onnx_model(tmp_path / "m.onnx", nodes, {"x": (1, 4)}, ["y"], {"scale": models.noise(1)})
    _, picture = drawn(tmp_path / "m.onnx", 1, {"op": "Sin", "name": "sine"}, {"op": "Reshape", "name": "its own"})
    assert [(box.node.op, box.side) for box in picture["boxes"]] == [
        *(("input", "edge"), ("Relu", "npu"), ("Sin", "cpu"), ("output", "edge"))
    ]
    assert (picture["boxes"][1].node.shape, picture["unseen"]) == ((1, 4), 1)


def test_like_nodes_side_by_side_share_a_box_unless_one_is_refused(tmp_path):
    model, shape = models.TfliteModel(), (1, 2, 2, 4)
    source = model.input(shape)
    model.op("ADD_N", [model.conv(source, shape) for _ in range(50)], shape, output="y")
    model.save(tmp_path / "m.tflite")
    _, picture = drawn(tmp_path / "m.tflite", 50, {"op": "CONV_2D", "node": 7})
    assert [(box.side, box.nodes) for box in picture["boxes"][1:-1]] == [("npu", 49), ("cpu", 1), ("npu", 1)]


def test_the_layer_that_adds_most_noise_comes_first_and_not_the_noisiest(tmp_path):
    model, shape = models.TfliteModel(), (1, 2, 2, 4)
    last = model.input(shape)
    for name in (None, None, None, "y"):
        last = model.conv(last, shape, name)
    model.save(tmp_path / "m.tflite")
    chart = layers.chart(drawn(tmp_path / "m.tflite", 4)[0], [40, None, 15, 14.9])
    assert [(each.node.number, each.given_db) for each in chart["worst"]] == [(2, 40), (3, 15), (0, None)]
