import numpy as np
import onnx
import pytest

from tests.models import noise, onnx_model
from toolchains.errors import Mistake
from toolchains.formats.onnx import graph
from toolchains.formats.onnx.runtime import Runtime
from toolchains.steps.onnx_export.worker import export

SAMPLE = noise(1, 3, 4, 8)
WEIGHTS = {
    **{
        name: noise(rows, 3, 1, 1, seed=rows)
        for name, rows in (("to_boxes", 4), ("to_scores", 5), ("to_xy", 4), ("to_seen", 2))
    },
    **{name: np.int64(shape) for name, shape in (("rows", [1, -1, 32]), ("points", [1, 2, -1, 32]))},
    "stride": np.float32(100),
}
# As YOLO's pose head: boxes, scores, and two keypoints of x, y and a score.
POSE = [
    *(("Conv", ["x", f"to_{name}"], f"{name}_map") for name in ("boxes", "scores", "xy", "seen")),
    *(("Reshape", [f"{name}_map", "rows"], f"{name}_rows") for name in ("boxes", "scores")),
    *(("Reshape", [f"{name}_map", "points"], f"{name}_rows") for name in ("xy", "seen")),
    *(("Mul", [f"{name}_rows", "stride"], name) for name in ("boxes", "xy")),
    *(("Sigmoid", [f"{name}_rows"], name) for name in ("scores", "seen")),
    ("Concat", ["xy", "seen"], "keypoints", {"axis": 2}),
    ("Reshape", ["keypoints", "rows"], "keypoint_rows"),
    ("Concat", ["boxes", "scores", "keypoint_rows"], "out", {"axis": 1}),
]


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """Gives the report, and the outputs by name."""
    monkeypatch.chdir(tmp_path)

    def run(nodes=POSE, outputs=("out",), sample=SAMPLE, edits=()):
        onnx_model("source.onnx", nodes, {"x": SAMPLE.shape}, outputs, WEIGHTS)
        report = export({}, **dict(edits))
        onnx.checker.check_model("result.onnx")
        names = [each["name"] for each in report["outputs"]]
        return report, dict(zip(names, Runtime("result.onnx").run([sample]), strict=True))

    return run


def assembled(steps, values):
    for step in steps:
        given = [values[name] for name in step["inputs"]]
        arguments = {"concatenate": (given, step.get("axis")), "reshape": (given[0], step.get("shape"))}
        values[step["output"]] = getattr(np, step["op"])(*arguments.get(step["op"], (given[0], step.get("axes"))))
    return values


@pytest.mark.parametrize("ending", [[], [("Transpose", ["out"], "last", {"perm": [0, 2, 1]})]])
def test_split_outputs_keep_scores_apart_and_the_assembly_joins_them_again(exported, ending):
    name = "last" if ending else "out"
    _, whole = exported(POSE + ending, [name, "boxes_map"])
    report, parts = exported(POSE + ending, [name, "boxes_map"], edits={"split_outputs": True})
    assert list(parts) == [f"{name}_0", f"{name}_1", f"{name}_2_0", f"{name}_2_1", "boxes_map"]
    assert [bool(0 <= each.min() <= each.max() <= 1) for each in parts.values()] == [False, True, False, True, False]
    np.testing.assert_array_equal(assembled(report["assembly"], parts)[name], whole[name], strict=True)


def test_normalize_boxes_divides_x_by_the_width_and_y_by_the_height_and_leaves_the_scores(exported):
    _, before = exported()
    report, after = exported(edits={"normalize_boxes": True})
    sizes = np.float32([8, 4, 8, 4, *[1] * 5, 8, 4, 1, 8, 4, 1])[:, None]
    np.testing.assert_allclose(after["out"], before["out"] / sizes, rtol=1e-6)
    assert report["rewrites"] == ["divided the boxes and keypoints by the picture's size, 8 x 4"]


def test_a_graph_is_cut_at_named_tensors(exported):
    _, before = exported(outputs=["scores_map", "scores"])
    report, after = exported(sample=before["scores_map"], edits={"inputs": ["scores_map"], "outputs": ["scores"]})
    assert ([each["name"] for each in report["inputs"]], report["operators"]) == (["scores_map"], 2)
    np.testing.assert_array_equal(after["scores"], before["scores"])


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"outputs": ["scroes"]}, 'no tensor "scroes" .* Did you mean "scores"'),
        ({"inputs": ["scores_map"]}, 'the outputs also need "x"'),
        ({"inputs": ["xy"], "outputs": ["scores"]}, 'no output depends on "xy"'),
        ({"outputs": ["scores"], "split_outputs": True}, "no output of the model is a concatenation"),
    ],
)
def test_an_edit_that_cannot_be_made_is_explained(exported, edits, message):
    with pytest.raises(Mistake, match=message):
        exported(edits=edits)


def test_normalize_boxes_refuses_another_kind_of_head(exported):
    with pytest.raises(Mistake, match="use split_outputs"):
        exported(outputs=["keypoints"], edits={"normalize_boxes": True})


def test_the_share_of_work_outside_some_nodes_is_counted_from_the_shapes(tmp_path):
    nodes = [("Conv", ["x", "w"], "c"), ("Flatten", ["c"], "f"), ("MatMul", ["f", "m"], "y")]
    weights = {"w": noise(4, 3, 3, 3), "m": noise(144, 9)}
    onnx_model(tmp_path / "m.onnx", nodes, {"x": (1, 3, 8, 8)}, ["y"], weights)
    model = onnx.load(tmp_path / "m.onnx")
    assert [graph.mac_share_without(model, [node]) for node in model.graph.node] == [0.25, 1, 0.75]
