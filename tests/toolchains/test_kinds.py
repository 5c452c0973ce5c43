"""Models that have raw logits, anchors, heat maps, text, masks or tokens are recognised, and judged by what matters."""

import numpy as np
import pytest

from tests.models import noise
from tests.outputs import measure, quantized, yolo_head
from toolchains.metrics import decoders, embeddings
from toolchains.metrics.boxes import suppress
from toolchains.metrics.scorer import Clues, Picture
from toolchains.samples.truth import Labels

SQUARE, LINE = Picture(128, 128), Picture(32, 160)


def detector(anchors=896, columns=16, pixels=True):
    """Each of six pictures has objects at two anchors. The other anchors have huge logits and offsets."""
    scores, offsets = -3 - 120 * np.abs(noise(6, 1, anchors, 1)), noise(6, 1, anchors, columns, seed=1)
    offsets *= 300 if pixels else 3
    for sample, logit in enumerate(np.linspace(0.2, 2.5, 6)):
        for anchor in (34, 300 + sample):
            scores[sample, 0, anchor] = logit
            offsets[sample, 0, anchor] = [4, -2, 32, 16, *range(columns - 4)] if pixels else [1, -1, 0.5, 0]
    return {"offsets": offsets, "scores": scores}


def as_int8(source, **ranges):
    both = {name: quantized(values, *ranges.get(name, ())) for name, values in source.items()}
    built, tensors = ({name: each[side] for name, each in both.items()} for side in (0, 1))
    return measure(source, built, tensors=tensors, picture=SQUARE)


def test_mediapipes_anchors_follow_from_their_count():
    outputs = detector()
    decoder = decoders.recognise(Clues({name: each.squeeze() for name, each in outputs.items()}, SQUARE))
    found = suppress(decoder.decode({name: each[0] for name, each in outputs.items()}), 0.25)
    # Anchor 34 is in the second cell of the second row, whose centre is at 12, 12.
    assert found.boxes[0] * 128 == pytest.approx([0, 2, 32, 18])


@pytest.mark.parametrize("form", [{}, {"anchors": 900}, {"anchors": 900, "columns": 4, "pixels": False}], ids=str)
def test_a_detector_with_raw_logits_needs_no_anchors_file(form):
    source = detector(**form)
    moved = source["offsets"].copy()
    moved[:, 0, 34, 0] += 40
    same, worse = (measure(source, source | {"offsets": each}, picture=SQUARE) for each in (source["offsets"], moved))
    assert (same["task"], same["observed"]["logits"]) == ("detection", ["scores"])
    assert (same["metrics"]["detection_agreement"], worse["metrics"]["detection_agreement"]) == (1, 0.5)
    assert ("map_agreement" in same["metrics"]) == (not form)


def test_logits_for_a_softmax_are_detections_that_may_not_be_saturated():
    source = detector(900, 4, pixels=False)
    source["scores"] = np.concatenate([-source["scores"], source["scores"]], 3)
    found = measure(source, picture=SQUARE)
    assert (found["task"], found["observed"]["logits"], found["observed"]["objects"]) == ("detection", [], 12)


def test_saturating_logits_and_unused_offsets_costs_nothing_and_keeping_their_range_does():
    source = detector()
    saturated, whole = as_int8(source, scores=(-8, 8), offsets=(-40, 40)), as_int8(source)
    assert saturated["metrics"]["sqnr_db"] > 30 and saturated["metrics"]["detection_agreement"] == 1
    assert [each["clipping"]["share"] for each in saturated["observed"]["outputs"].values()] == [0, 0]
    assert saturated["observed"]["scores"]["step"] < 0.02 and whole["observed"]["scores"]["step"] > 0.4
    assert whole["metrics"]["sqnr_db"] < 15


def test_the_parts_of_split_outputs_are_judged_as_the_whole_is():
    whole = detector()
    parts = {f"{name}{at}": each[:, :, at : at + 448] for name, each in whole.items() for at in (0, 448)}
    steps = [{"op": "concatenate", "inputs": [f"{name}0", f"{name}448"], "axis": 1, "output": name} for name in whole]
    built = {name: each.clip(-8 if "scores" in name else -40, 40) for name, each in parts.items()}
    found = measure(parts, built, assembly=steps, picture=SQUARE)
    assert (found["observed"]["logits"], found["metrics"]["sqnr_db"]) == (["scores0", "scores448"], 150)


def test_what_may_be_logits_or_decibels_must_be_right_both_before_and_after_a_sigmoid():
    source = -3 - 300 * np.abs(noise(4, 3, 20, 20))
    source[:, :, 3, ::7] = noise(4, 3, 3)
    coarse = quantized(source)[0]
    for picture in (SQUARE, None):
        found = measure(source, coarse, picture=picture)
        assert (found["task"], found["observed"]["logits"]) == ("generic", [])
        assert found["metrics"]["sqnr_db"] < 12 < 40 < 10 * np.log10(np.mean(source**2) / np.var(source - coarse))
        assert measure(source, source.clip(-8, 8), picture=picture)["metrics"]["sqnr_db"] < 1


def test_logarithms_of_class_probabilities_are_no_such_logits():
    scores = 9 * noise(4, 30, 50)
    assert measure(scores - np.log(np.exp(scores).sum(2, keepdims=True)), picture=SQUARE)["observed"]["logits"] == []


@pytest.mark.parametrize("logits", [False, True])
def test_heat_maps_are_a_pose_without_being_named(logits):
    y, x = np.mgrid[:32, :32]
    spots = np.random.default_rng(0).integers(4, 28, (2, 3, 17, 1, 1))
    maps = 0.9 * np.exp(-((y - spots[0]) ** 2 + (x - spots[1]) ** 2) / 8).astype(np.float32) + 1e-9
    found = measure(np.log(maps / (1 - maps)) if logits else maps, picture=SQUARE)
    assert (found["task"], found["observed"]["logits"]) == ("pose", [])


def test_a_text_detectors_map_of_logits_is_a_segmentation_at_half_the_size_too():
    maps = np.full((2, 1, 64, 64), -40, np.float32)
    maps[:, :, 10:14, 5:50] = 9
    found = measure(maps, picture=SQUARE)
    assert (found["task"], found["observed"]["logits"]) == ("segmentation", [])


@pytest.mark.parametrize("blank", [0, 11])
def test_text_is_compared_as_it_is_decoded(blank):
    def read(*lines):
        return np.eye(12, dtype=np.float32)[[[blank if each == "-" else int(each) for each in line] for line in lines]]

    source, built = read("1-22-2--3-", "-45--6-7--"), read("-12--22-3-", "-4---6-7--")
    labels = [Labels(array=np.array(row)) for row in ([1, 2, 2, 3, -1], [4, 5, 6, 7, -1])]
    found = measure(source, built, labels, picture=LINE)
    names = ("line_agreement", "character_agreement", "source_line_accuracy", "line_drop", "character_drop")
    assert (found["task"], [found["metrics"][name] for name in names]) == ("text", [0.5, 7 / 8, 1, 0.5, 1 / 8])


def test_a_space_at_the_end_of_a_line_is_no_character_and_one_between_words_is():
    source = np.eye(40, dtype=np.float32)[[[1, 0, 39, 2, 0, 39, 3, 0, 39, 0]] * 2]
    built = source.copy()
    built[0, 8] = built[1, 2] = source[0, 1]
    assert measure(source, built, picture=LINE)["metrics"]["character_agreement"] == 9 / 10


def test_yolos_masks_are_decoded_and_compared():
    head = yolo_head([(1, 0.8, 32, 32, 32, 32)])
    head = np.concatenate([head, np.ones_like(head[:, :, :2])], 2)
    maps = np.ones((1, 1, 2, 16, 16), np.float32)
    halved = maps.copy()
    halved[..., 8:] = halved[..., :4, :] = -1  # The box covers rows and columns 4 to 11.
    found = measure({"y": head, "maps": maps}, {"y": head, "maps": halved})
    assert (found["metrics"]["detection_agreement"], found["metrics"]["mask_agreement"]) == (1, 0.5)


def test_a_sentence_is_the_mean_of_its_real_tokens():
    real = np.arange(16) < np.array([[5], [9], [16]])
    inputs = [[7 * row.astype(np.int32), row.astype(np.int32), np.zeros(16, np.int32)] for row in real]
    source = {"tokens": noise(3, 16, 128), "pooled": np.tanh(noise(3, 128))}
    built = source | {"tokens": np.where(real[..., None], source["tokens"], 9)}
    found = measure(source, built, picture=None, token_masks=embeddings.token_masks(inputs))
    assert (found["task"], found["metrics"]["embedding_cosine"], found["metrics"]["sqnr_db"]) == ("embedding", 1, 150)
    assert measure(source, built, picture=None)["metrics"]["embedding_cosine"] < 0.5
