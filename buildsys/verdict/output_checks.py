"""The checks that need no setting. What they look at is cached; their thresholds are here, and never are."""

from collections.abc import Iterator
from dataclasses import replace

from buildsys.verdict import advice, input_checks
from buildsys.verdict.findings import BuiltVariant, Finding, Span, TensorFacts
from buildsys.verdict.input_checks import PREPROCESS, span
from toolchains.precisions import satisfies

_LEAST_VALUES = 8
"""Fewer values than this may all be equal by chance."""
_A_REAL_SCORE = 0.25
_COARSEST_FOR_SCORES = 0.1
_LARGEST_SCALE = 1e6
_MANY_STEPS = 16
_FEWEST_SAMPLES = 10


def findings(build: BuiltVariant) -> Iterator[Finding]:
    yield from _wrong_precision(build)
    yield from _non_finite(build)
    yield from input_checks.findings(build)
    yield from _constant_outputs(build)
    yield from _absurd_scales(build)
    yield from _calibration_samples(build)
    yield from (_in_source_terms(build, each) for each in build.reported)


def _in_source_terms(build: BuiltVariant, finding: Finding) -> Finding:
    """Adds the layer to a worker's finding about an operator on the CPU, and the line that cuts it off."""
    cause, _, fix = finding.message.partition("\nFix: ")
    for refusal in build.placement.refusals if finding.check == "unsupported-operator" else ():
        if refusal.layer and refusal.op in cause.split():
            fix = refusal.fix if refusal.fix and refusal.fix.startswith("outputs = ") else fix
            return replace(finding, message=f"{cause}\nIn the source: {refusal.layer}\nFix: {fix}")
    return finding


def _wrong_precision(build: BuiltVariant) -> Iterator[Finding]:
    found, asked = build.model.precision, build.planned.variant.precision
    if found is None or satisfies(found, asked):
        return
    profile, converter = build.planned.target.profile, build.planned.choices["quantize"].name
    fixes = [f'precision = "{found}"'] * (found in profile.precisions)
    fixes += ["remove driver from [converter]"] * (converter != profile.converter["driver"])
    message = f'its tensors are {found}, not {asked}: that is what the converter "{converter}" gave'
    fix = ", or ".join(fixes) or "start from the float model"
    yield Finding("wrong-precision", True, f"{message}\nFix: {fix}", of_accuracy=False)


def _non_finite(build: BuiltVariant) -> Iterator[Finding]:
    outputs = build.observed.get("outputs", {})
    if not outputs and (count := build.value("nonfinite_values")):  # A wrapped validator has reported this.
        yield Finding("non-finite", True, f"{count} output values are NaN or infinite.\nFix: {PREPROCESS}")
    for name, facts in outputs.items():
        if not (count := build.model.metrics["outputs"][name]["nonfinite_values"]):
            continue
        if facts["source_nans"]:
            why = (
                "The source itself gives NaN on these samples.\nFix: check mean and std in [preprocess], and the source"
            )
        else:
            fix = advice.for_accuracy(build)
            why = f"The two models differ there: a value overflows, or is divided by one that became 0.\n{fix}"
        yield Finding("non-finite", True, f'output "{name}": {count} values are NaN or infinite\n{why}', name)


def _constant_outputs(build: BuiltVariant) -> Iterator[Finding]:
    for name, facts in build.observed.get("outputs", {}).items():
        if "step" not in facts or facts["silent"] or name in build.observed.get("ranked", ()):
            continue
        if message := _lost_output(build, facts) or _lost_rows(build, name, facts):
            yield Finding("constant-output", True, f'output "{name}"{message}', name)


def _value(built: Span) -> str:
    return "constant" if built[0] != built[1] else f"all {built[0]:.3g}" if built[0] else "all zero"


def _lost_output(build: BuiltVariant, facts: TensorFacts) -> str | None:
    low, high = facts["source"]
    # Where the step is as large as the values, it is itself the fault, and no measure of what is small.
    noticeable = _MANY_STEPS * min(facts["step"] or float("inf"), max(-low, high) / 128)
    if facts["built"][0] == facts["built"][1] and high - low > noticeable:
        cause = f" is {_value(facts['built'])}\nIn the source it runs from {span(low, high)}"
    elif not facts["built_change"] and facts["source_change"] > noticeable:
        cause = f" is the same for every sample\nIn the source it changes by up to {facts['source_change']:.3g}"
    else:
        return None
    return f"{cause}.\n{advice.for_accuracy(build)}"


def _lost_rows(build: BuiltVariant, name: str, facts: TensorFacts) -> str | None:
    low, high = facts["source"]
    step = facts["step"] or (max(-low, high) / 255 if build.model.precision in ("int8", "uint8") else 0)
    scores = build.observed.get("scores")
    for run in facts["flat_runs"]:
        (first, last), (least, most) = run["rows"], run["source"]
        # A lone channel of many that is nearly dead in the source may well be dead afterwards.
        of_scores = scores and scores["output"] == name and scores["rows"] == run["rows"]
        if run["values_in_each"] < _LEAST_VALUES or not (of_scores or 8 * (last - first + 1) >= run["of"]):
            continue
        rows = f", rows {first}-{last} are" if last > first else f", row {first} is"
        head = f"{rows} {_value(run['built'])} (along axis {run['axis']})"
        # Classes that never occur have tiny scores too, and a step fit for scores rightly rounds those away.
        meant = run["spread"] > _A_REAL_SCORE or of_scores or 0 < least < most <= 1
        if step >= _COARSEST_FOR_SCORES and max(-least, most) <= max(step, 1) < max(-low, high) and meant:
            return (
                f"{head}\nThey hold values up to {max(-least, most):.2g}, but share one step of {step:.3g} with values "
                f"up to {max(-low, high):.3g} in other rows.\n"
                f"Fix: {advice.for_shared_scale(build)}"
            )
        if run["spread"] > (high - low) / 4 and build.task != "classification" and run["spread"] > _MANY_STEPS * step:
            fix = advice.for_accuracy(build)
            return f"{head}\nIn the source they run from {span(least, most)}.\n{fix}"
    return None


def _absurd_scales(build: BuiltVariant) -> Iterator[Finding]:
    model = build.model
    edges = {each["name"]: each.get("scale") or 0 for each in (*model.inputs, *model.outputs)}
    scales = edges | dict(build.observed.get("largest_scales", {}))
    if scales and scales[name := max(scales, key=scales.__getitem__)] > _LARGEST_SCALE:
        cure = "start from the float model" if build.passed_through else "remove such values from [calibration] files"
        yield Finding(
            "absurd-scale",
            True,
            f'tensor "{name}" has a scale of {scales[name]:.3g}\nEvery ordinary value in it rounds to zero. A stand-in '
            f"for infinity does this, in a padding, a mask or a sample.\nFix: {cure}, or replace them in the source",
            name,
        )
    scores = build.observed.get("scores")
    if not scores or scores["step"] < _COARSEST_FOR_SCORES:
        return
    name, told = scores["output"], {each.tensor for each in _constant_outputs(build)}
    if name in told:
        return
    if name in build.observed.get("logits", ()):
        yield Finding(
            "absurd-scale",
            True,
            f'output "{name}": after the sigmoid, scores from 0 to 1 have a step of {min(1, scores["step"]):.3g}\n'
            "The logits of empty places are hugely negative, and take up the range.\n"
            f"{advice.for_accuracy(build)}; or end the source with its sigmoid",
            name,
        )
    elif build.observed["best_score"] or build.passed_through:
        rows = ", rows {}-{}".format(*scores["rows"]) if scores["rows"] else ""
        yield Finding(
            "absurd-scale",
            True,
            f'output "{name}"{rows}: scores from 0 to 1 have a step of {scores["step"]:.3g}\n'
            "They share their scale with the boxes.\n"
            f"Fix: {advice.for_shared_scale(build)}",
            name,
        )


def _calibration_samples(build: BuiltVariant) -> Iterator[Finding]:
    if not (survey := build.calibration):
        return
    count, distinct = survey["count"], survey["distinct"]
    name, selection = next(iter(survey["ranges"]), None), build.planned.variant.calibration
    fix = "raise limit" if selection and selection.limit == count else "give 100 or more typical samples as files"
    if 2 * distinct <= count:
        cause = "are all the same" if distinct == 1 else f"hold only {distinct} different ones"
        message = f'the {count} calibration samples of "{name}" {cause}, so other inputs may be clipped.'
        fails = distinct == 1 and count >= 5  # That happens when pictures are drawn only in their alpha channel.
        yield Finding(
            "identical-samples", fails, f"{message}\nFix: give varied samples as files in [calibration]", name
        )
    elif count < _FEWEST_SAMPLES:
        message = f'"{name}" is calibrated on only {count} sample{"s" * (count > 1)}, so other inputs may be clipped.'
        yield Finding("few-samples", False, f"{message}\nFix: {fix} in [calibration]", name)
