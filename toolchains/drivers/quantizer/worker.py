from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from toolchains.drivers.quantizer import trained
from toolchains.drivers.quantizer.cast import finish
from toolchains.drivers.quantizer.layers import FLOAT, listing
from toolchains.drivers.quantizer.plan import Plan, make
from toolchains.errors import Mistake, ToolFailure
from toolchains.formats.tflite import file, graph, halves, reader
from toolchains.precisions import satisfies


def quantize(precision: str, **settings: Any) -> dict[str, Any]:
    plan = make(precision, **settings)
    model, rewrites, warnings = plan.model, plan.rewrites, list[str]()
    if precision == "fp16":
        halves.narrow(model, plan.kept)
    elif precision != "fp32":
        model = plan.quantized(plan.forms, *plan.edges)
    if plan.trained:
        layers = [plan.layers[key] for key in plan.forms]
        lines, doubts = trained.account(plan.trained, plan.model, model, layers, f"int{plan.bits}")
        rewrites, warnings = rewrites + lines, warnings + doubts
        trained.drop_idle_activations(model)
    rewrites += _kept(plan, model)

    data = finish(model, settings.get("input_type"), settings.get("output_type"))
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
    lost = f"only the first of the model's {plan.lost_signatures + 1} signatures is quantized and kept"
    checks = [{"name": "lost-signatures", "message": f"{lost}.\nFix: export each by itself"}] * bool(
        plan.lost_signatures
    )
    return data | {"rewrites": rewrites, "warnings": warnings, "checks": checks}


def _kept(plan: Plan, model: Any) -> Iterator[str]:
    """By the tensors of the result, since some operators have no 16-bit form."""
    tensors = model.subgraphs[0].tensors
    groups: dict[str, list[str]] = {}
    for key, layer in plan.layers.items():
        if key in plan.kept:
            how = "in float"
            if plan.kept[key] != FLOAT:
                floating = any(file.TYPE_NAMES[tensors[index].type] == "float32" for index in layer.outputs)
                how = "in float, for lack of a 16-bit form" if floating else "at 16 bits"
            groups.setdefault(how, []).append(f'{layer.op} "{layer.name}"')
    for how, names in groups.items():
        yield f"kept {len(names)} layer{'s' * (len(names) > 1)} {how}: {listing(names)}"
