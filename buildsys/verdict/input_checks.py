"""The checks that the samples reach the model as it was trained to get them.

Both models are fed the same values, so their agreement says nothing about that.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product

from buildsys.project.recipe import CheckName
from buildsys.verdict.findings import BuiltVariant, Finding, Survey

Scaling = Mapping[str, Sequence[float]]
"""The `mean` and `std` of the pictures."""
NAMES: tuple[CheckName, ...] = ("near-chance", "wrong-scaling", "range-mismatch", "sample-range")
"""No setting of the quantizer can cure what these checks find."""
PREPROCESS = (
    "set mean and std in [preprocess] to what the model was trained with. They apply to images and uint8 arrays only, "
    "so save other arrays with that already done"
)
_HEAVY_CLIPPING, _RUINOUS_CLIPPING = 0.05, 0.25
_OTHER_UNITS = 4
"""Two sets are in different units if one's typical value is this many times the other's greatest."""
_NO_SKILL, _SOME_SKILL = 0.1, 0.65
"""These are shares of the way from chance to a perfect score."""
_SAME_SCALING = 0.05
"""Two scalings may differ by this share of their range, since 127 and 128 are both used for the middle of a byte."""


def findings(build: BuiltVariant) -> Iterator[Finding]:
    causes = [*_wrong_scalings(build), *_range_mismatches(build)]
    yield from causes
    yield from _near_chance(build)
    if all(each.check in build.planned.limits.waive for each in causes):
        yield from _clipping(build, "input")
        yield from _clipping(build, "output")
        yield from _one_answer(build)


def span(low: float, high: float) -> str:
    return f"{low + 0:.3g} to {high + 0:.3g}"


def _magnitude(values: Mapping[str, float]) -> float:
    return float(max(-values["low"], values["high"]))


def _near_chance(build: BuiltVariant) -> Iterator[Finding]:
    if not (level := build.observed.get("chance")) or (score := build.value(level["metric"])) is None:
        return
    chance, interval = level["value"], build.interval(level["metric"])
    if not interval or interval.low is None or interval.high is None or chance >= 1:
        return
    skill, most = ((each - chance) / (1 - chance) for each in (score, interval.high))
    if (skill < _NO_SKILL or interval.low <= chance) and most < _SOME_SKILL:
        yield Finding(
            "near-chance",
            True,
            f"the source itself scores near chance: {level['metric']} is {score:.3g} on {interval.samples} labelled "
            f"samples, and guessing gives {chance:.3g}\n"
            "Either its preprocessing is wrong, or the labels are not in its class order.\n"
            "Fix: set mean, std, color and resize in [preprocess] to what the model was trained with, and number the "
            "labels from 0 in the model's class order (for folders, with classes)",
        )


def _shown(scaling: Scaling) -> str:
    values = {key: ", ".join(f"{each:g}" for each in scaling[key]) for key in ("mean", "std")}
    return " and ".join(f"{key} = [{text}]" if "," in text else f"{key} = {text}" for key, text in values.items())


def _extremes(scaling: Scaling) -> list[float]:
    """What black and white become, in each of three channels."""
    mean, std = (3 * list(scaling[key]) for key in ("mean", "std"))
    return [(pixel - mean[channel]) / std[channel] for pixel, channel in product((0, 255), range(3))]


def _wrong_scalings(build: BuiltVariant) -> Iterator[Finding]:
    exported = build.models["export"]
    used = build.planned.exported_as(exported).preprocess
    surveys = list(filter(None, (build.calibration, build.observed.get("samples"))))
    deep = [value for each in surveys if (value := each.get("brightest_deep")) is not None]
    if deep:
        message = _for_8_bits(used, max(deep))
    else:
        message = _against_metadata(used, exported.original.scaling) or _not_applied(used, surveys)
    if message:
        yield Finding("wrong-scaling", True, message)


def _against_metadata(used: Scaling, own: Scaling | None) -> str | None:
    if not own:
        return None
    wanted = _extremes(own)
    allowed = _SAME_SCALING * (max(wanted) - min(wanted))
    if all(math.isclose(*pair, abs_tol=allowed) for pair in zip(_extremes(used), wanted, strict=True)):
        return None
    return (
        f"[preprocess] has {_shown(used)}, but the model's own metadata says {_shown(own)}.\n"
        "Fix: remove mean and std from [preprocess]"
    )


def _for_8_bits(used: Scaling, brightest: float) -> str | None:
    """Says why the scaling seems to have been written for 8-bit pixels, which these pictures do not have."""
    divides = all(1 < each <= 256 for each in used["std"]) and all(0 <= each <= 255 for each in used["mean"])
    unscaled = set(used["std"]) == {1} and not any(used["mean"])
    if not ((divides and not 1.5 < brightest <= 255) or (unscaled and brightest >= 2**15)):
        return None
    return (
        f"the pictures have over 8 bits a channel, with values up to {brightest:g}, but {_shown(used)} suit 0 to 255.\n"
        "Fix: set mean and std in [preprocess] for their true values. For example, 12-bit data takes std = 4095 for "
        "0 to 1"
    )


def _not_applied(used: Scaling, surveys: list[Survey]) -> str | None:
    """Ready arrays are not scaled, while the manifest still tells the board to scale its pictures."""
    reach = max(map(abs, _extremes(used)))
    for survey in (each for each in surveys if not each.get("pixels") and len(each["ranges"]) == 1):
        ((name, given),) = survey["ranges"].items()
        if reach < 255 / _OTHER_UNITS and given["rms"] > _OTHER_UNITS * reach:
            return (
                f'input "{name}" is fed arrays with values from {span(given["low"], given["high"])}, but on the board '
                f"{_shown(used)} give at most {reach:.3g}.\nFix: save the samples as uint8, or scale them first"
            )
    return None


def _range_mismatches(build: BuiltVariant) -> Iterator[Finding]:
    given = build.observed.get("samples", {}).get("ranges", {})
    for name, before in build.calibration["ranges"].items() if build.calibration else ():
        after = given.get(name)
        if not after or not _magnitude(after):
            continue
        if after["rms"] > _OTHER_UNITS * _magnitude(before):
            effect = "Most of that is clipped"
        elif before["rms"] > _OTHER_UNITS**2 * _magnitude(after):
            effect = "All of that falls within a few steps"
        else:
            continue
        yield Finding(
            "range-mismatch",
            True,
            f'input "{name}" was calibrated on values from {span(before["low"], before["high"])}, and is fed '
            f"{span(after['low'], after['high'])}\n{effect}: the two sets of samples are not in the same units.\n"
            f"Fix: {PREPROCESS}",
            name,
        )


def _clipping(build: BuiltVariant, side: str) -> Iterator[Finding]:
    tensors = build.observed.get("inputs") if side == "input" else build.observed.get("outputs")
    for name, facts in (tensors or {}).items():
        if not (clipping := facts["clipping"]):
            continue
        (low, high), (least, most) = clipping["holds"], clipping["given"]
        ranges = f'{side} "{name}" holds {span(low, high)}, and the samples give {span(least, most)}'
        too_wide, too_narrow = most - least > _OTHER_UNITS * (high - low), 32 * max(-least, most) < high - low
        heavy, ruinous = (clipping["share"] >= each for each in (_HEAVY_CLIPPING, _RUINOUS_CLIPPING))
        if side == "input" and ((heavy and too_wide) or (ruinous and build.passed_through) or too_narrow):
            yield Finding("sample-range", True, f"{ranges}: they do not suit the model.\nFix: {PREPROCESS}", name)
        elif heavy:
            fix = PREPROCESS if build.passed_through else "add samples like these to files in [calibration]"
            yield Finding(
                "clipping", False, f"{ranges}: {clipping['share']:.0%} of the values are clipped.\nFix: {fix}", name
            )


def _one_answer(build: BuiltVariant) -> Iterator[Finding]:
    """A float model records no range. But fed far smaller values than it knows, it hardly responds to them."""
    observed, outputs = (
        build.observed,
        list(build.observed.get("outputs", {}).values()),
    )
    if "only_answer" not in observed or observed["samples"]["distinct"] < 5 or not observed["samples"]["ranges"]:
        return
    if build.value("source_top1_accuracy") == 1:  # The labels say that the answer is right.
        return
    if all("step" in each and 4 * each["source_change"] < each["source"][1] - each["source"][0] for each in outputs):
        name, given = next(iter(observed["samples"]["ranges"].items()))
        yield Finding(
            "sample-range",
            # Only of pictures is it known that a scaling was chosen, and so may be wrong.
            bool(observed["samples"].get("pixels")),
            f"the source gives class {observed['only_answer']}, with much the same scores, for every sample: values "
            f'from {span(given["low"], given["high"])} may not suit input "{name}".\nFix: {PREPROCESS}',
            name,
        )
