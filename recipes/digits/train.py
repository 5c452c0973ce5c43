# /// script
# requires-python = ">=3.11"
# dependencies = ["numpy", "onnx", "scikit-learn"]
# ///
"""Trains the example's network, and writes it and its samples beside this file.

    .venv/bin/uv run recipes/digits/train.py

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository, CC BY 4.0): 1,797 pictures of 8 by 8 pixels.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from sklearn.datasets import load_digits

Array = NDArray[Any]
HOLDOUT, CALIBRATION = 450, 200
EPOCHS, BATCH, RATE = 40, 32, 3e-3
SHAPES = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "dense": (10, 128)}


def patches(images: Array) -> Array:
    """Every 3x3 window of [N, C, H, W], as [N, H, W, C * 9]."""
    padded = np.pad(images, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), axis=(2, 3))
    return windows.transpose(0, 2, 3, 1, 4, 5).reshape(len(images), *images.shape[2:], -1)


def convolve(images: Array, kernel: Array) -> Array:
    return np.asarray(patches(images) @ kernel.reshape(len(kernel), -1).T).transpose(0, 3, 1, 2)


def double(values: Array) -> Array:
    return values.repeat(2, axis=2).repeat(2, axis=3)


def forward(weights: dict[str, Array], images: Array) -> tuple[Array, list[tuple[Array, Array]], Array]:
    """The scores; for each convolution, its input and what its pooling let through; the features."""
    trace = []
    for name in ("conv1", "conv2"):
        active = np.maximum(convolve(images, weights[name]) + weights[f"{name}_bias"][:, None, None], 0)
        count, channels, size, _ = active.shape
        pooled = active.reshape(count, channels, size // 2, 2, size // 2, 2).max(axis=(3, 5))
        trace.append((images, (active == double(pooled)) & (active > 0)))
        images = pooled
    features = images.reshape(len(images), -1)
    return features @ weights["dense"].T + weights["dense_bias"], trace, features


def gradients(weights: dict[str, Array], images: Array, labels: Array) -> dict[str, Array]:
    """Of the mean cross-entropy."""
    scores, trace, features = forward(weights, images)
    chances = np.exp(scores - scores.max(axis=1, keepdims=True))
    slope = (chances / chances.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(labels)
    found = {"dense": slope.T @ features, "dense_bias": slope.sum(axis=0)}
    slope = (slope @ weights["dense"]).reshape(len(labels), -1, 2, 2)
    for name, (given, passed) in zip(("conv2", "conv1"), reversed(trace), strict=True):
        slope = double(slope) * passed
        found[name] = np.einsum("nohw,nhwp->op", slope, patches(given), optimize=True).reshape(SHAPES[name])
        found[f"{name}_bias"] = slope.sum(axis=(0, 2, 3))
        slope = convolve(slope, weights[name].transpose(1, 0, 2, 3)[:, :, ::-1, ::-1])
    return found


def train(images: Array, labels: Array, random: np.random.Generator) -> dict[str, Array]:
    """With Adam."""
    weights = {name: random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape) for name, shape in SHAPES.items()}
    weights |= {f"{name}_bias": np.zeros(shape[0]) for name, shape in SHAPES.items()}
    means, squares = ({name: np.zeros_like(each) for name, each in weights.items()} for _ in range(2))
    step = 0
    for epoch in range(EPOCHS):
        for batch in np.array_split(random.permutation(len(images)), len(images) // BATCH):
            step += 1
            rate = RATE * (1 - epoch / EPOCHS) * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
            for name, slope in gradients(weights, images[batch], labels[batch]).items():
                means[name] += 0.1 * (slope - means[name])
                squares[name] += 0.001 * (slope**2 - squares[name])
                weights[name] -= rate * means[name] / (np.sqrt(squares[name]) + 1e-8)
    return weights


def to_onnx(weights: dict[str, Array]) -> onnx.ModelProto:
    nodes, last = [], "image"
    for name in ("conv1", "conv2"):
        nodes += [
            helper.make_node("Conv", [last, name, f"{name}_bias"], [f"{name}_out"], kernel_shape=[3, 3], pads=[1] * 4),
            helper.make_node("Relu", [f"{name}_out"], [f"{name}_relu"]),
            helper.make_node(
                "MaxPool", [f"{name}_relu"], [last := f"{name}_pool"], kernel_shape=[2, 2], strides=[2, 2]
            ),
        ]
    nodes += [
        helper.make_node("Flatten", [last], ["features"]),
        helper.make_node("Gemm", ["features", "dense", "dense_bias"], ["scores"], transB=1),
    ]
    graph = helper.make_graph(
        nodes,
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 1, 8, 8])],
        [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, 10])],
        [numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def main() -> None:
    digits, random, here = load_digits(), np.random.default_rng(0), Path(__file__).parent
    order = random.permutation(len(digits.images))
    pixels = np.rint(digits.images[order] * 255 / 16).astype(np.uint8)
    labels, images = digits.target[order].astype(np.uint8), pixels[:, None] / 255
    weights = train(images[HOLDOUT:], labels[HOLDOUT:], random)

    onnx.save(to_onnx(weights), here / "digits.onnx")
    np.savez_compressed(here / "calibration.npz", image=pixels[HOLDOUT : HOLDOUT + CALIBRATION])
    np.savez_compressed(here / "holdout.npz", image=pixels[:HOLDOUT], labels=labels[:HOLDOUT])
    right = forward(weights, images[:HOLDOUT])[0].argmax(axis=1) == labels[:HOLDOUT]
    print(f"{right.mean():.1%} of {HOLDOUT} held-out digits right")


if __name__ == "__main__":
    main()
