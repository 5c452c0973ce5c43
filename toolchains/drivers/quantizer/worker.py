"""Quantizes `model.tflite`, or ranks its layers by what the outputs lose when that layer alone is quantized."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from toolchains.drivers.quantizer import interface
from toolchains.drivers.quantizer.in_litert import finish
from toolchains.drivers.quantizer.layers import FLOAT, account, drop_idle_activations, listing
from toolchains.drivers.quantizer.library import Forms
from toolchains.drivers.quantizer.plan import Plan, make
from toolchains.errors import Mistake, ToolFailure, brief
from toolchains.formats.tflite import edges, file, graph, macs, reader, weights
from toolchains.formats.tflite.conditioning import MOVES
from toolchains.formats.tflite.runner import Array, Axes, failing_as
from toolchains.formats.tflite.runtime import Runtime
from toolchains.precisions import satisfies
from toolchains.samples import stream

_MOST_SAMPLES = 16
_WORK = 1e12
"""The multiply-accumulates that a ranking may take. It is a count and not a time, so that every machine ranks alike."""
_EQUAL_DB = 150.0


def quantize(precision: str, **settings: Any) -> dict[str, object]:
    plan = make(precision, **settings)
    forms = dict(plan.forms)
    while True:
        try:
            data, rewrites, warnings = _write(
                plan, forms, precision, settings.get("input_type"), settings.get("output_type")
            )
            break
        except ToolFailure as refusal:
            # The quantizer makes layers that have no kernel, such as a convolution whose weights are computed.
            if not (refused := _refused(plan, str(refusal)) & forms.keys()):
                raise
            print(refusal)
            forms = {key: form for key, form in forms.items() if key not in refused}
    if not satisfies(data["precision"], precision):
        if plan.kept:
            raise Mistake(
                f"keep_16bit and keep_float leave no layer with weights at {precision}: the result is "
                f'{data["precision"]}.\nFix: keep fewer layers in [converter], or set precision = "{data["precision"]}"'
            )
        raise ToolFailure(
            f"the quantizer was asked for {precision}, but the tensors of its result say {data['precision']}.\n"
            "Fix: choose another precision; the model may have no layer that this one applies to"
        )
    asked = Counter(plan.layers[key].op for key, bits in plan.kept.items() if bits == FLOAT and plan.layers[key].inputs)
    if plan.bits and (floats := Counter(graph.unquantized(reader.view("result.tflite"))) - asked):
        listed = ", ".join(f"{count} {op}" for op, count in floats.items())
        warnings.append(f"these operators stay in float, which no integer NPU runs: {listed}")
    checks = []
    if plan.signatures > 1 and precision not in ("fp32", "fp16"):
        lost = f"only the first of the model's {plan.signatures} signatures is quantized and kept"
        checks.append({"name": "lost-signatures", "message": f"{lost}.\nFix: export each by itself"})
    return data | {"rewrites": rewrites, "warnings": warnings, "checks": checks}


def _write(
    plan: Plan, forms: Forms, precision: str, input_type: str | None, output_type: str | None
) -> tuple[dict[str, Any], list[str], list[str]]:
    """Writes `result.tflite`. Gives its description, the rewrites and the warnings."""
    model, lines, warnings = plan.model, list[str](), list[str]()
    if precision == "fp16":
        weights.to_float16(model, plan.kept)
    elif precision != "fp32":
        model = plan.quantized(forms, *plan.edges)
    if plan.trained:
        layers = [plan.layers[key] for key in forms]
        lines, warnings = account(plan.trained, plan.model, model, layers, f"int{plan.bits}")
        drop_idle_activations(model)
    lines += _kept(plan, model)
    if input_type == output_type != "float32":
        lines += interface.give_states_one_scale(model, plan.states)
    edges.set_types(model, input_type, output_type)
    lines += interface.read_bytes_directly(model)
    return finish(model), plan.rewrites + lines, warnings


def _refused(plan: Plan, message: str) -> set[int]:
    """Finds the layer of `result.tflite` that LiteRT's message names."""
    node = reader.view("result.tflite").refused_in(message)
    name = node and node.output.name.removesuffix("_quantized")
    return {key for key, layer in plan.layers.items() if layer.name == name}


def _kept(plan: Plan, model: Any) -> Iterator[str]:
    """Says which layers were kept wider. It looks at the result, since some operators have no 16-bit form."""
    tensors = model.subgraphs[0].tensors
    groups: dict[str, list[str]] = {}
    for key, layer in plan.layers.items():
        if key in plan.kept:
            how = "in float"
            if plan.kept[key] != FLOAT:
                floating = any(file.type_of(tensors[index]) == "float32" for index in layer.outputs)
                how = "in float, for lack of a 16-bit form" if floating else "at 16 bits"
            groups.setdefault(how, []).append(f'{layer.op} "{layer.name}"')
    for how, names in groups.items():
        yield f"kept {len(names)} layer{'s' * (len(names) > 1)} {how}: {listing(names)}"


def rank(input_axes: Axes, **settings: Any) -> dict[str, object]:
    plan = make(**settings)
    file.save(plan.model, "float.tflite")
    keys = [key for key in plan.forms if plan.layers[key].op not in MOVES]
    per_sample = len(keys) * sum(map(macs.count, reader.view("float.tflite").nodes))
    samples = _spread(max(1, min(_MOST_SAMPLES, int(_WORK / max(per_sample, 1)))))
    with failing_as("LiteRT cannot run the float model"):
        expected = list(_outputs("float.tflite", samples, input_axes))

    ranked = []
    for key in keys:
        layer = plan.layers[key]
        file.save(plan.quantized({key: plan.forms[key]}, None, None), "trial.tflite")
        try:
            sqnr = _worst_sqnr(expected, list(_outputs("trial.tflite", samples, input_axes)))
        except (RuntimeError, ValueError) as error:
            print(f'LiteRT cannot run {layer.op} "{layer.name}" in integers: {brief(error)}')
            sqnr = -_EQUAL_DB
        if sqnr < _EQUAL_DB:
            ranked.append((round(sqnr, 1), layer))
    ranked.sort(key=lambda each: each[0])
    layers = [{"name": layer.name, "op": layer.op, "sqnr_db": sqnr} for sqnr, layer in ranked]
    return {"layers": layers, "samples": len(samples)}


def _spread(most: int) -> list[list[Array]]:
    count = sum(1 for _ in stream.read("samples.bin"))
    picked = {each * count // most for each in range(most)}
    return [sample for index, sample in enumerate(stream.read("samples.bin")) if index in picked]


def _outputs(path: str, samples: Sequence[Sequence[Array]], input_axes: Axes) -> Iterator[list[Array]]:
    runtime = Runtime(path)
    output_axes = [None] * len(runtime.interpreter.get_output_details())
    return (runtime.run(sample, input_axes, output_axes) for sample in samples)


def _worst_sqnr(expected: Sequence[Sequence[Array]], actual: Sequence[Sequence[Array]]) -> float:
    """Gives the SQNR of the worst output, with each measured over all the samples."""
    worst = _EQUAL_DB
    for wanted, found in zip(zip(*expected, strict=True), zip(*actual, strict=True), strict=True):
        want, got = (np.concatenate([each.ravel() for each in side]).astype(np.float64) for side in (wanted, found))
        if want.shape != got.shape or not np.isfinite(got[finite := np.isfinite(want)]).all():
            return -_EQUAL_DB
        signal, noise = np.square(want[finite]).sum(), np.square(want[finite] - got[finite]).sum()
        if signal and noise:
            worst = min(worst, 10 * math.log10(signal / noise))
    return max(worst, -_EQUAL_DB)
