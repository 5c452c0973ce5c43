import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.outputs import CELLS, PICTURE, measure, yolo_head
from toolchains.metrics import decoders, keypoints
from toolchains.metrics.boxes import AveragePrecision, Detections, iou, suppress
from toolchains.metrics.scorer import Clues
from toolchains.samples.truth import Labels


def coco(images, annotations):
    made = COCO()
    listed = [{"id": index + 1, "iscrowd": 0, **each} for index, each in enumerate(annotations)]
    made.dataset = {"info": {}, "images": [{"id": each} for each in range(images)], "annotations": listed}
    made.dataset["categories"] = [{"id": each} for each in range(6)]
    made.createIndex()
    return made


def as_coco(pictures):
    return [
        {
            "image_id": image,
            "category_id": int(kind),
            "bbox": [*box[:2], *(box[2:] - box[:2])],
            "area": 1,
            "score": score,
        }
        for image, found in enumerate(pictures)
        for box, score, kind in zip(found.boxes, found.scores, found.classes, strict=True)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_map_equals_pycocotools(seed):
    """With crowded boxes, equal scores, wrong classes, empty pictures, and classes that only one side has."""
    random, ours, wanted, found = np.random.default_rng(seed), AveragePrecision(), [], []
    for _ in range(40):
        starts = random.integers(0, 60, (random.integers(0, 7), 2)).astype(float)
        boxes = np.hstack([starts, starts + random.integers(20, 60, starts.shape)])
        wanted.append(Detections(boxes, np.ones(len(boxes)), random.integers(0, 5, len(boxes))))
        seen = wanted[-1][np.repeat(np.arange(len(boxes)), random.integers(0, 4, len(boxes)))]
        classes = np.where((random.random(len(seen)) < 0.2) | (seen.classes == 4), 5, seen.classes)
        moved = seen.boxes + random.integers(-4, 5, seen.boxes.shape)
        found.append(Detections(moved, random.random(len(seen)).round(1), classes))
        ours.add(found[-1], wanted[-1])
    truth = coco(40, as_coco(wanted))
    theirs = COCOeval(truth, truth.loadRes(as_coco(found)), "bbox")
    for step in (theirs.evaluate, theirs.accumulate, theirs.summarize):
        step()
    assert 0.1 < theirs.stats[0] < theirs.stats[1] < 0.9
    assert [each.value for each in ours.results()] == pytest.approx(theirs.stats[:2], abs=1e-9)


def test_keypoint_similarity_equals_pycocotools():
    random = np.random.default_rng(0)
    wanted = np.column_stack([random.uniform(10, 50, (17, 2)), random.integers(0, 3, 17)])
    found = wanted + random.normal(0, 2, wanted.shape)
    person = {"image_id": 0, "category_id": 0, "bbox": [10, 10, 40, 40], "area": 0.53 * 1600, "num_keypoints": 9}
    truth = coco(1, [person | {"keypoints": wanted.ravel().tolist()}])
    theirs = COCOeval(truth, coco(1, [person | {"keypoints": found.ravel().tolist(), "score": 1}]), "keypoints")
    theirs.evaluate()
    ours = keypoints.similarity(wanted / [64, 64, 1], found / [64, 64, 1], np.array([10, 10, 50, 50]) / 64, PICTURE)
    assert ours == pytest.approx(theirs.ious[0, 0].item())


@pytest.mark.parametrize("classes", [1, 3, 80])
def test_suppression_in_batches_keeps_what_one_box_at_a_time_does(classes):
    random = np.random.default_rng(classes)
    starts = random.uniform(0, 0.4, (500, 2))
    found = Detections(np.hstack([starts, starts + 0.5]), random.random(500), random.integers(classes, size=500))
    same, kept = (iou(found.boxes, found.boxes) > 0.7) & (found.classes[:, None] == found.classes), []
    for index in np.argsort(-found.scores):
        kept += [index] * (not same[kept, index].any())
    assert suppress(found, 0).scores.tolist() == found.scores[kept[:100]].tolist()


def test_suppression_keeps_the_best_box_of_each_object_and_class():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 11], [0, 0, 10, 10], [20, 20, 30, 30], [40, 40, 50, 50]])
    found = Detections(boxes, np.array([0.5, 0.9, 0.6, 0.3, 0.1]), np.array([0, 0, 1, 0, 0]))
    assert suppress(found, 0.25).scores.tolist() == [0.9, 0.6, 0.3]


DOG = (1, 0.8, 32, 16, 32, 16)
HEAD = yolo_head([DOG])[0, 0]
CORNERS = np.vstack([HEAD[:2] - HEAD[2:4] / 2, HEAD[:2] + HEAD[2:4] / 2]).T
NORMALIZED = np.vstack([HEAD[:4] / 64, HEAD[4:]])
V5 = np.tile(np.vstack([HEAD[:4], np.full(CELLS, 0.8), HEAD[4:] / 0.8]).T, (3, 1))
SOFTMAX = np.vstack([1 - HEAD[4:].sum(0), HEAD[4:]]).T
ANCHORS = np.tile([0.4, 0.25, 0.25, 0.25], (CELLS, 1))
OFFSETS = np.tile([4, 0, np.log(2) / 0.2, 0], (CELLS, 1))
LAYOUTS = {
    "yolo": ({"y": HEAD}, {}),
    "normalized": ({"y": NORMALIZED}, {}),
    "transposed": ({"y": HEAD.T}, {}),
    "yolov5": ({"y": V5}, {}),
    "with masks": ({"y": np.vstack([HEAD, -HEAD[:2]]), "masks": np.zeros((2, 16, 16))}, {}),
    "two outputs": ({"scores": HEAD[4:], "boxes": HEAD[:4]}, {}),
    "ssd": ({"scores": SOFTMAX, "boxes": CORNERS / 64}, {}),
    "offsets": ({"scores": np.log(SOFTMAX), "boxes": OFFSETS}, {"anchors": ANCHORS, "stated": True}),
    "end-to-end": ({"y": np.array([[16, 8, 48, 24, 0.8, 1], [0, 0, 9, 9, 0.01, 2]])}, {}),
    "postprocessed": (
        {
            "boxes": np.array([[0.125, 0.25, 0.375, 0.75], [0, 0, 1, 1]]),
            "classes": np.array([1.0, 0]),
            "scores": np.array([0.8, 0.7]),
            "count": np.array(1.0),
        },
        {},
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_box(layout):
    outputs, reading = LAYOUTS[layout]
    decoder = decoders.recognise(Clues({name: each[None] for name, each in outputs.items()}, PICTURE, **reading))
    found = suppress(decoder.decode({name: each[None] for name, each in outputs.items()}), 0.25)
    assert found.classes.tolist() == [1]
    assert [*found.boxes[0], *found.scores] == pytest.approx([0.25, 0.125, 0.75, 0.375, 0.8])


def test_a_lost_and_an_invented_object_count_against_agreement_and_a_score_across_the_line_does_not():
    cat, faint = (0, 0.9, 10, 50, 12, 12), (2, 0.26, 50, 50, 12, 12)
    source = yolo_head([DOG, cat], [DOG], [faint])
    built = yolo_head([DOG], [DOG, cat], [(2, 0.24, *faint[2:])])
    metrics = measure(source, built)["metrics"]
    assert metrics["detection_agreement"] == 5 / 7
    assert metrics["map50_agreement"] == pytest.approx(2 / 3)
    assert sorted(metrics["worst_samples"][:2]) == [0, 1]


def test_with_labels_both_models_have_a_map_and_split_outputs_are_joined_first():
    def parts(head):
        return {"y_0": head[:, :, :4], "y_1": head[:, :, 4:]}

    steps = [{"op": "concatenate", "inputs": ["y_0", "y_1"], "axis": 1, "output": "y"}]
    narrower = (*DOG[:4], 32 * 0.72, 16)  # right at the five overlaps from 0.5 to 0.7
    labels = [Labels(array=np.array([[1, 0.5, 0.25, 0.5, 0.25], [-1, 0, 0, 0, 0]]))]
    metrics = measure(parts(yolo_head([DOG])), parts(yolo_head([narrower])), labels, assembly=steps)["metrics"]
    assert [metrics[name] for name in ("source_map", "map", "map_drop", "map50")] == pytest.approx([1, 0.5, 0.5, 1])


def test_a_pose_is_compared_with_the_sources_and_with_the_labelled_one():
    def person(x):
        return yolo_head([(0, 0.9, 32, 32, 40, 40, x, 20, 0.9, 40, 40, 0.1)], classes=1, keypoints=2)

    labels = [Labels(array=np.array([[0, 0.5, 0.5, 40 / 64, 40 / 64, 20 / 64, 20 / 64, 2, 0, 0, 0]]))]
    metrics = measure(person(20), person(24), labels)["metrics"]
    moved = np.exp(-(4**2) / (2 * 0.53 * 40 * 40 * 0.2**2))
    assert [metrics[name] for name in ("oks_agreement", "oks", "source_oks")] == pytest.approx([moved, moved, 1])


def test_a_source_that_finds_nothing_has_no_detection_metric():
    found = measure(yolo_head([], []))
    assert (found["task"], found["observed"]["objects"]) == ("detection", 0)
    assert found["metrics"]["intervals"].keys() == {"sqnr_db"}
