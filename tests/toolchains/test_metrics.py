import tracemalloc

import numpy as np
import pytest

from tests.models import noise
from tests.outputs import measure, quantized, yolo_head
from toolchains.errors import Mistake
from toolchains.metrics import intervals
from toolchains.metrics.closeness import SQNR_BOUND_DB
from toolchains.metrics.compare import choose_scorer, compare
from toolchains.metrics.scorer import Clues, Picture
from toolchains.samples.truth import Labels


def metrics_of(*arguments, **options):
    return measure(*arguments, **options)["metrics"]


def test_cosine_and_sqnr_have_their_textbook_values():
    metrics = metrics_of([[3.0, 4.0]], [[3.0, 4.5]])
    assert metrics["sqnr_db"] == pytest.approx(20)
    assert metrics["cosine"] == pytest.approx(27 / (5 * np.hypot(3, 4.5)))


def test_accuracy_counts_labelled_samples_only():
    metrics = metrics_of([[1, 0], [1, 0], [1, 0], [0, 1]], [[1, 0], [0, 1], [1, 0], [0, 1]], [0, 0, None, None])
    assert metrics["top1_agreement"] == 0.75
    assert (metrics["source_top1_accuracy"], metrics["top1_accuracy"], metrics["top1_drop"]) == (1, 0.5, 0.5)
    assert [metrics["intervals"][name]["samples"] for name in ("top1_agreement", "top1_accuracy")] == [4, 2]
    assert metrics["worst_samples"] == [1]


def test_top5_takes_the_fifth_class_and_not_the_sixth():
    source = np.tile(np.arange(8.0)[::-1], (2, 1))
    built = np.array([[3.5, 7, 6, 5, 4, 3, 2, 1], [2.5, 7, 6, 5, 4, 3, 2, 1]])
    metrics = metrics_of(source, built, [0, 0])
    assert [metrics[f"top5_{each}"] for each in ("agreement", "accuracy", "drop")] == [0.5, 0.5, 0.5]


def test_an_offset_that_all_logits_share_does_not_flatter_the_scores_sqnr():
    metrics = metrics_of([[99.0, 101]], [[99.1, 100.9]])
    assert (metrics["score_sqnr_db"], metrics["sqnr_db"]) == pytest.approx((20, 60), abs=0.01)


def test_equal_and_dead_outputs_give_finite_numbers():
    assert metrics_of([[0.0]], [[0.0]])["sqnr_db"] == SQNR_BOUND_DB
    assert metrics_of([[1.0]], [[0.0]])["cosine"] == 0


def test_nan_is_counted_even_where_the_source_has_it_too():
    assert metrics_of([[np.nan, 1, -np.inf]], [[np.nan, np.inf, -np.inf]])["nonfinite_values"] == 2


def test_outputs_whose_size_depends_on_the_sample_are_compared_as_they_are():
    found = measure({"y": [np.ones((2, 6)), np.ones((0, 6)), np.ones((3, 6))]})
    assert (found["task"], found["metrics"]["sqnr_db"]) == ("generic", SQNR_BOUND_DB)


def test_a_label_beyond_the_classes_is_a_mistake():
    with pytest.raises(Mistake, match="label 2"):
        measure([[1, 0]], [[1, 0]], [2])


def test_a_rate_has_the_interval_that_newcombe_published():
    # "Two-sided confidence intervals for the single proportion", method 4.
    assert intervals.rate([True] * 81 + [False] * 182)[1:3] == pytest.approx((0.2535, 0.3682), abs=1e-4)
    assert intervals.rate([False] * 20)[1:3] == pytest.approx((0, 0.2005), abs=1e-4)


def test_a_drop_is_uncertain_even_if_no_sample_has_changed():
    assert intervals.paired_drop([True] * 98, [True] * 98)[:3] == pytest.approx((0, -0.0277, 0.0277), abs=1e-4)


@pytest.mark.parametrize("as_scores", [np.log, np.asarray])
def test_sure_agreement_leaves_out_the_sources_near_ties(as_scores):
    source, built = np.array([[0.55, 0.45], [0.7, 0.3], [0.1, 0.9]]), np.array([[0.4, 0.6]] * 3)
    assert metrics_of(as_scores(source), as_scores(built))["sure_agreement"] == 0.5


def test_objects_that_fail_together_count_as_one_sample():
    together, apart = (intervals.grouped_rate(hits, [10] * 10) for hits in ([10] * 8 + [0] * 2, [8] * 10))
    assert together[:3] == pytest.approx(intervals.rate([True] * 8 + [False] * 2)[:3])
    assert apart[:3] == pytest.approx(intervals.rate([True] * 80 + [False] * 20)[:3])


def test_the_interval_of_a_mean_of_seven_samples_holds_the_truth_nine_times_in_ten():
    found = [intervals.ratio(noise(7, seed=seed)).estimate(-9, 9) for seed in range(60)]
    assert 0.9 <= np.mean([each.low <= 0 <= each.high for each in found]) < 1


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


@pytest.mark.parametrize(
    ("outputs", "task"),
    [
        (noise(9, 1, 10), "classification"),
        (np.eye(64, dtype=np.float32)[:9], "classification"),
        (noise(9, 1, 512), "generic"),
        (unit(noise(9, 1, 100)), "embedding"),
        (np.linspace(0, 200, 136) + noise(9, 1, 136) / 4, "generic"),
        (noise(9, 1, 1), "generic"),
        (noise(9, 1, 21, 64, 64), "segmentation"),
        (noise(9, 1, 64, 64).round().astype(np.int32) % 3, "segmentation"),
        (noise(9, 1, 3, 64, 64), "generic"),
        (noise(9, 1, 21, 8, 8), "generic"),
        (noise(9, 1, 7, 84), "generic"),
        (np.abs(noise(9, 1, 1, 17, 3)) / 9, "pose"),
        (yolo_head([], []), "detection"),
        (yolo_head([], [], classes=52), "detection"),
        (yolo_head([], [], classes=1, keypoints=5), "pose"),
    ],
    ids=lambda each: each if isinstance(each, str) else str(each.shape[1:]),
)
def test_a_task_is_guessed_only_where_the_outputs_leave_little_doubt(outputs, task):
    assert measure(outputs)["task"] == task


def test_a_vector_of_unknown_meaning_still_has_top1_agreement():
    assert metrics_of(noise(9, 512))["top1_agreement"] == 1


def test_a_task_or_an_output_that_does_not_suit_the_model_is_a_mistake():
    with pytest.raises(Mistake, match=r'"y" \[10\]\) do not suit the task detection'):
        measure(noise(2, 1, 10), task="detection")
    with pytest.raises(Mistake, match='no output "z"'):
        measure(noise(2, 1, 10), output="z")


@pytest.mark.parametrize("channels_first", [True, False])
def test_segmentation_has_the_miou_that_one_counts_by_hand(channels_first):
    source, built = np.array([[0, 0, 1, 1]] * 4), np.array([[0, 0, 0, 1]] * 4)
    maps = [np.eye(4)[each].transpose((2, 0, 1) if channels_first else (0, 1, 2))[None] for each in (source, built)]
    labels = Labels(array=np.array([[255, 255, 0, 0, 1, 1, 1, 1]] * 8), picture=(8, 8), model=(8, 8))
    metrics = metrics_of(*maps, [labels], "segmentation", picture=Picture(8, 8, channels_first))
    assert (metrics["pixel_agreement"], metrics["miou_agreement"]) == pytest.approx((3 / 4, (2 / 3 + 1 / 2) / 2))
    assert metrics["foreground_agreement"] == pytest.approx(0.5)
    assert (metrics["source_miou"], metrics["miou"], metrics["miou_drop"]) == (1, 0.5, 0.5)
    assert metrics["pixel_accuracy"] == pytest.approx(2 / 3)


def test_a_single_mask_is_cut_at_a_half_or_if_it_holds_logits_at_zero():
    source, built = np.array([[[0.1, 0.4], [0.6, 0.9]]]), np.array([[[0.1, 0.6], [0.6, 0.9]]])
    assert metrics_of(source, built, task="segmentation")["pixel_agreement"] == 0.75
    assert metrics_of(source - 0.5, built - 0.5, task="segmentation")["pixel_agreement"] == 0.75


def test_embeddings_keep_their_direction_and_their_neighbours_or_are_seen_not_to():
    def at(*degrees):
        return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], 1)

    metrics = metrics_of(at(0, 10, 80, 90), 3 * at(0, 10, 20, 90), [0, 0, 1, 1], "embedding")
    assert metrics["embedding_cosine"] == pytest.approx((3 + 0.5) / 4)
    assert (metrics["source_neighbour_accuracy"], metrics["worst_samples"][0]) == (1, 2)
    assert metrics["neighbour_agreement"] == metrics["neighbour_accuracy"] <= 0.75


def test_heat_maps_give_keypoints_at_their_peaks():
    source = np.zeros((1, 2, 16, 16), np.float32)
    source[0, 0, 2, 2] = source[0, 1, 12, 12] = 1
    built = source.copy()
    built[0, 1, 12, 13] = 2
    moved = np.exp(-(4**2) / (2 * 0.53 * 40 * 40 * 0.2**2))
    assert metrics_of(source, built, task="pose")["oks_agreement"] == pytest.approx((1 + moved) / 2)


def test_scores_that_are_all_below_rounding_do_not_count_as_the_worst_output():
    boxes, scores = 50 * np.abs(noise(4, 4, 30)), np.abs(noise(4, 2, 30)) / 1e4
    (boxes_after, wide), (scores_after, fixed) = quantized(boxes), quantized(scores, 0, 1)
    tensors = {"boxes": wide, "scores": fixed}
    metrics = metrics_of(
        {"boxes": boxes, "scores": scores}, {"boxes": boxes_after, "scores": scores_after}, tensors=tensors
    )
    assert metrics["outputs"]["scores"]["sqnr_db"] == 0
    assert metrics["sqnr_db"] == metrics["outputs"]["boxes"]["sqnr_db"] > 40


def test_memory_does_not_grow_with_the_samples_size():
    sample = noise(1, 5, 128, 128)

    def peak(count):
        tracemalloc.start()
        compare(
            [{"name": "y"}],
            lambda: (([sample + 0], [sample + 1]) for _ in range(count)),
            [Labels()] * count,
            "segmentation",
        )
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(150) < peak(50) + 2 * sample.nbytes


@pytest.mark.parametrize(("steepness", "masks", "wanted"), [(50, True, True), (50, False, True), (1, True, False)])
def test_a_map_of_one_channel_is_a_segmentation_if_it_is_decided(steepness, masks, wanted):
    outputs = {"map": (1 + np.tanh(steepness * noise(9, 64, 64))) / 2}
    assert bool(choose_scorer(None, Clues(outputs, Picture(64, 64), mask_labels=masks))) == wanted
